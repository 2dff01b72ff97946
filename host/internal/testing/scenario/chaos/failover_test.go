//go:build unix

package chaos

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/davit-run/davit/host/controlplane"
	"github.com/davit-run/davit/host/internal/testing/hosttest"
)

// In these tests the fleet's ledger also fails any write that was sent without the lease.

func TestALeaderPausedPastItsLeaseWritesNothingWhenItWakes(t *testing.T) {
	f := newFleet(t, shortLease)
	first := f.startLeader()
	settle := startEdits(t, 2)
	f.awaitWork()
	term := first.Status().Leadership.Term
	resume := first.pause()
	second := f.startLeader()
	f.awaitWork()
	resume()

	hosttest.Await(t, func() error {
		return hosttest.Expect(strings.Contains(first.Log(), "the lease was not renewed in time"), "the first host has not noticed")
	})
	f.awaitWork()
	second.Terminate()
	if again := awaitLeader(t, first).Status().Leadership.Term; again <= term {
		t.Errorf("it leads again in term %d, and had led in term %d", again, term)
	}
	settle()
}

func TestALeaderWhoseRenewalsStallStopsWriting(t *testing.T) {
	f := newFleet(t, shortLease)
	first := f.startLeader()
	settle := startEdits(t, 3)
	f.awaitWork()
	heal := first.cutOff("leases")
	second := f.startLeader()
	f.awaitWork()
	if s := first.Status().Leadership; first.leads() || !strings.Contains(s.LastError, "the lease") {
		t.Errorf("the first host reports %+v", s)
	}
	heal()
	second.Kill()
	settle()
}

func TestShutdownFinishesWritesAndThenReleasesTheLease(t *testing.T) {
	f := newFleet(t, endlessLease)
	f.flags = []string{"--shutdown-grace", hosttest.Patience.String()}
	first := f.startLeader()
	second := f.startStandby()
	awaitConvergence(t)

	var begun atomic.Bool
	proceed := make(chan struct{})
	release := sync.OnceFunc(func() { close(proceed) })
	defer release()
	first.Proxy.Intercept(func(r controlplane.Request, w http.ResponseWriter, forward func(http.ResponseWriter)) {
		if r.Resource == "deployments" && isWrite(r) && strings.HasPrefix(r.Name, "slow-") {
			begun.Store(true)
			<-proceed
		}
		forward(w)
	})
	hosttest.Must(t, createWebsite(t.Context(), "slow-"))
	hosttest.Await(t, func() error { return hosttest.Expect(begun.Load(), "the reconcile has not begun") })
	signalled := time.Now()
	first.Signal(syscall.SIGTERM)
	hosttest.Await(t, func() error {
		return hosttest.Expect(strings.Contains(first.Log(), "shutting down"), "the signal has not arrived")
	})
	if !first.leads() || second.leads() {
		t.Fatal("the lease was given up during a write")
	}
	release()
	first.AwaitExit()
	awaitLeader(t, second)

	var finished []string
	for _, w := range f.ledger.writesSince(signalled) {
		if w.host == first.number && strings.HasPrefix(w.Name, "slow-") {
			finished = append(finished, w.Resource)
		}
	}
	if !slices.Equal(finished, []string{"services", "websites"}) {
		t.Errorf("after the signal the reconcile wrote %q", finished)
	}
}

func TestAStandbyWhoseWatchLagsMakesNoSecondChild(t *testing.T) {
	f := newFleet(t, endlessLease)
	first := f.startLeader()
	second := f.startStandby()
	awaitConvergence(t)

	// The standby sees the new key, and not the member that the leader makes for it.
	proceed := make(chan struct{})
	release := sync.OnceFunc(func() { close(proceed) })
	defer release()
	first.Proxy.Intercept(func(r controlplane.Request, w http.ResponseWriter, forward func(http.ResponseWriter)) {
		if r.Resource == "configmaps" && r.Verb == "create" {
			<-proceed
		}
		forward(w)
	})
	rosterSize := func() int {
		for _, s := range second.Status().Stores {
			if s.Resource == "configmaps" && s.FieldSelector != "" {
				return s.Bytes
			}
		}
		return 0
	}
	const padding = 10_000
	before := rosterSize()
	hosttest.Must(t, setRosterKey(t.Context(), f.leaseName, `"`+strings.Repeat("x", padding)+`"`))
	hosttest.Await(t, func() error {
		return hosttest.Expect(rosterSize() >= before+padding, "the standby has not seen the key")
	})
	second.Proxy.Hold("configmaps")
	release()
	awaitConvergence(t)
	first.Terminate()

	hosttest.Await(t, func() error {
		for _, p := range second.Status().Plugins {
			if p.Name == "roster" && len(p.Controllers) > 0 && p.Controllers[0].Reconciles > 0 {
				return nil
			}
		}
		return hosttest.Expect(false, "the new leader has not reconciled the roster")
	})
	for _, w := range f.ledger.writesSince(time.Time{}) {
		if w.host == second.number && w.Resource == "configmaps" {
			t.Errorf("the new leader sent %s %s", w.Verb, w.Path)
		}
	}
	hosttest.Must(t, rosterConverged(t.Context()))
}

func TestAHostOutlastsAnAPIServerThatIsDown(t *testing.T) {
	f := newFleet(t, shortLease)
	plane.StopAPIServer()
	p := f.start()
	hosttest.Await(t, func() error {
		_, err := p.Get("/readyz")
		return hosttest.Expect(err != nil && strings.Contains(err.Error(), "cannot reach the API server"), "down at start, readiness says %v", err)
	})
	hosttest.Must(t, plane.StartAPIServer(t.Context()))
	settle := startEdits(t, 4)
	f.awaitWork()

	// The outage lasts until the lease has run out.
	term := awaitLeader(t, p).Status().Leadership.Term
	plane.StopAPIServer()
	hosttest.Await(t, func() error { return hosttest.Expect(!p.leads(), "it leads without an API server") })
	_, err := p.Get("/healthz")
	hosttest.Must(t, plane.StartAPIServer(t.Context()))
	hosttest.Must(t, err)
	if again := awaitLeader(t, p).Status().Leadership.Term; again <= term {
		t.Errorf("term %d outlasted the outage", term)
	}
	f.awaitWork()
	settle()
}

func TestARestartWithinTheLeaseKeepsTheTerm(t *testing.T) {
	f := newFleet(t, endlessLease)
	p := f.startLeader()
	settle := startEdits(t, 5)
	f.awaitWork()
	hosttest.Must(t, plane.RestartAPIServer(t.Context()))
	f.awaitWork()
	settle()
	if term := p.Status().Leadership.Term; term != 1 {
		t.Errorf("it is in term %d", term)
	}
}
