package engine

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"testing"
)

// stallReads has one source for each core wait within its Read, until the test ends.
func stallReads(t *testing.T, e *Engine, local bool) {
	t.Helper()
	reading := make(chan struct{})
	var readers sync.WaitGroup
	t.Cleanup(readers.Wait)
	for range runtime.GOMAXPROCS(0) {
		readers.Go(func() {
			_, _ = e.CompileFrom(t.Context(), "stalled", Source{Size: 1, Local: local, Read: func() ([]byte, error) {
				reading <- struct{}{}
				<-t.Context().Done()
				return nil, t.Context().Err()
			}}, testLimits)
		})
		<-reading
	}
}

func TestSlowRegistriesHoldUpNoOtherModule(t *testing.T) {
	e := newEngine(t, Options{})
	stallReads(t, e, false)
	if got := reconcile(t, start(t, e, relays()["direct"].Bytes(), testLimits), "served"); got != "served" {
		t.Errorf("got %q", got)
	}
}

func TestALocalModuleIsNotReadBeforeItsTurn(t *testing.T) {
	e := newEngine(t, Options{})
	stallReads(t, e, true)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := e.CompileFrom(ctx, "waiting", Source{Size: 1, Local: true, Read: func() ([]byte, error) {
		return nil, errors.New("it was read")
	}}, testLimits)
	wantCause(t, err, "reading the module: context canceled")
}
