package engine

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/davit-run/davit/abi"
)

func TestThePoolGrowsOnDemandUpToItsLimit(t *testing.T) {
	m := start(t, newEngine(t, Options{}), relays()["direct"].Bytes(), testLimits)
	for range 10 {
		reconcile(t, m, "x")
	}
	if n := m.Stats().Instances; n != 1 {
		t.Fatalf("calls in sequence used %d instances", n)
	}
	release := occupy(t, m, testLimits.Instances)
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	_, err := m.Invoke(ctx, abi.ExportReconcile, nil, echo)
	wantCause(t, err, "waiting for an instance")
	release()
	if n := m.Stats().Instances; n != testLimits.Instances {
		t.Errorf("%d instances, want %d", n, testLimits.Instances)
	}
}

// occupy holds n calls of a relay inside the host until release is called.
func occupy(t *testing.T, m *Module, n int) (release func()) {
	var inside, calls sync.WaitGroup
	gate := make(chan struct{})
	inside.Add(n)
	for range n {
		calls.Go(func() {
			if _, err := m.Invoke(t.Context(), abi.ExportReconcile, []byte("x"), func(context.Context, []byte) []byte { inside.Done(); <-gate; return nil }); err != nil {
				t.Error(err)
			}
		})
	}
	inside.Wait()
	return func() {
		close(gate)
		calls.Wait()
	}
}

// hold keeps an instance busy, and not blocked in the host, until release is called.
func hold(t *testing.T, m *Module) (release func()) {
	in, err := m.take(t.Context(), false)
	if err != nil {
		t.Fatal(err)
	}
	return func() { m.giveBack(in) }
}

func TestWithNoCoreToSpareACallWaitsForABusyInstance(t *testing.T) {
	e := newEngine(t, Options{})
	m := start(t, e, relays()["direct"].Bytes(), testLimits)
	e.active.Add(int64(runtime.GOMAXPROCS(0)))
	release := hold(t, m)
	var caller sync.WaitGroup
	ask := func(ctx context.Context, want error) {
		caller.Go(func() {
			if _, err := m.Invoke(ctx, abi.ExportReconcile, nil, echo); !errors.Is(err, want) {
				t.Errorf("got %v, want %v", err, want)
			}
		})
		eventually(t, "the call waits", func() bool {
			m.mu.Lock()
			defer m.mu.Unlock()
			return len(m.waiting) == 1
		})
	}
	ctx, cancel := context.WithCancel(t.Context())
	ask(ctx, context.Canceled)
	cancel()
	caller.Wait()
	ask(t.Context(), nil)
	release()
	if caller.Wait(); m.Stats().Instances != 1 {
		t.Fatalf("%d instances", m.Stats().Instances)
	}

	// An instance that never finishes, or that waits for the host, keeps no call out.
	release = hold(t, m)
	reconcile(t, m, "x")
	release()
	occupy(t, m, testLimits.Instances)()
}
