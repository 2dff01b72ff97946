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
)

// In these tests the fleet's ledger also fails any write that was sent without the lease.

func TestALeaderPausedPastItsLeaseWritesNothingWhenItWakes(t *testing.T) {
	f := newFleet(t, shortLease)
	first := f.startLeader()
	settle := startEdits(t, 2)
	f.awaitWork()
	term := first.status().Leadership.Term
	resume := first.pause()
	second := f.startLeader()
	f.awaitWork()
	resume()

	eventually(t, func() error {
		return expect(strings.Contains(first.logged(), "the lease was not renewed in time"), "the first host has not noticed")
	})
	f.awaitWork()
	second.terminate()
	if again := awaitLeader(t, first).status().Leadership.Term; again <= term {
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
	if s := first.status().Leadership; first.leads() || !strings.Contains(s.LastError, "the lease") {
		t.Errorf("the first host reports %+v", s)
	}
	heal()
	second.kill()
	settle()
}

func TestShutdownFinishesWritesAndThenReleasesTheLease(t *testing.T) {
	f := newFleet(t, endlessLease)
	f.flags = []string{"--shutdown-grace", patience.String()}
	first := f.startLeader()
	second := f.startStandby()
	awaitConvergence(t)

	var begun atomic.Bool
	proceed := make(chan struct{})
	release := sync.OnceFunc(func() { close(proceed) })
	defer release()
	first.proxy.Intercept(func(r controlplane.Request, w http.ResponseWriter, forward func(http.ResponseWriter)) {
		if r.Resource == "deployments" && isWrite(r) && strings.HasPrefix(r.Name, "slow-") {
			begun.Store(true)
			<-proceed
		}
		forward(w)
	})
	must(t, createWebsite(t.Context(), "slow-"))
	eventually(t, func() error { return expect(begun.Load(), "the reconcile has not begun") })
	signalled := time.Now()
	first.signal(syscall.SIGTERM)
	eventually(t, func() error {
		return expect(strings.Contains(first.logged(), "shutting down"), "the signal has not arrived")
	})
	if !first.leads() || second.leads() {
		t.Fatal("the lease was given up during a write")
	}
	release()
	first.awaitCleanExit()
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
	first.proxy.Intercept(func(r controlplane.Request, w http.ResponseWriter, forward func(http.ResponseWriter)) {
		if r.Resource == "configmaps" && r.Verb == "create" {
			<-proceed
		}
		forward(w)
	})
	rosterSize := func() int {
		for _, s := range second.status().Stores {
			if s.Resource == "configmaps" && s.FieldSelector != "" {
				return s.Bytes
			}
		}
		return 0
	}
	const padding = 10_000
	before := rosterSize()
	must(t, setRosterKey(t.Context(), f.leaseName, `"`+strings.Repeat("x", padding)+`"`))
	eventually(t, func() error { return expect(rosterSize() >= before+padding, "the standby has not seen the key") })
	second.proxy.Hold("configmaps")
	release()
	awaitConvergence(t)
	first.terminate()

	eventually(t, func() error {
		for _, p := range second.status().Plugins {
			if p.Name == "roster" && len(p.Controllers) > 0 && p.Controllers[0].Reconciles > 0 {
				return nil
			}
		}
		return expect(false, "the new leader has not reconciled the roster")
	})
	for _, w := range f.ledger.writesSince(time.Time{}) {
		if w.host == second.number && w.Resource == "configmaps" {
			t.Errorf("the new leader sent %s %s", w.Verb, w.Path)
		}
	}
	must(t, rosterConverged(t.Context()))
}

func TestAHostOutlastsAnAPIServerThatIsDown(t *testing.T) {
	f := newFleet(t, shortLease)
	plane.StopAPIServer()
	p := f.start()
	eventually(t, func() error {
		_, err := p.get("/readyz")
		return expect(err != nil && strings.Contains(err.Error(), "cannot reach the API server"), "down at start, readiness says %v", err)
	})
	must(t, plane.StartAPIServer(t.Context()))
	settle := startEdits(t, 4)
	f.awaitWork()

	// The outage lasts until the lease has run out.
	term := awaitLeader(t, p).status().Leadership.Term
	plane.StopAPIServer()
	eventually(t, func() error { return expect(!p.leads(), "it leads without an API server") })
	_, err := p.get("/healthz")
	must(t, plane.StartAPIServer(t.Context()))
	must(t, err)
	if again := awaitLeader(t, p).status().Leadership.Term; again <= term {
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
	must(t, plane.RestartAPIServer(t.Context()))
	f.awaitWork()
	settle()
	if term := p.status().Leadership.Term; term != 1 {
		t.Errorf("it is in term %d", term)
	}
}
