package leader

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/davit-run/davit/host/controlplane"
)

// candidate runs an Elector whose work ends when the test sends its result on settle.
type candidate struct {
	*Elector
	terms    chan *Term
	settle   chan bool
	shutdown context.CancelFunc
	exited   chan struct{}
}

func campaignWith(t *testing.T, o Options) *candidate {
	t.Helper()
	e, err := New(o)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	c := &candidate{Elector: e, terms: make(chan *Term, 100), settle: make(chan bool), shutdown: cancel, exited: make(chan struct{})}
	go func() {
		defer close(c.exited)
		e.Run(ctx, func(term *Term) bool {
			c.terms <- term
			<-term.Stopping()
			select {
			case settled := <-c.settle:
				return settled
			case <-t.Context().Done():
				return true
			}
		})
	}()
	t.Cleanup(func() { <-c.exited })
	return c
}

func receive[T any](t *testing.T, what string, c <-chan T) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-time.After(time.Minute):
		t.Fatalf("timed out waiting for %s", what)
		panic("unreachable")
	}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func TestWithoutAnElectionThereIsOneEndlessTerm(t *testing.T) {
	registry := prometheus.NewRegistry()
	c := campaignWith(t, Options{Metrics: registry})
	term := receive(t, "the term", c.terms)
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	values := map[string]float64{}
	for _, f := range families {
		values[f.GetName()] = f.Metric[0].GetGauge().GetValue() + f.Metric[0].GetCounter().GetValue()
	}
	if s := c.Status(); s.Role != RoleLeader || s.Term != 1 || values["davit_leader"] != 1 || values["davit_terms_total"] != 1 {
		t.Errorf("status %+v, metrics %v", s, values)
	}
	c.shutdown()
	receive(t, "the signal to stop", term.Stopping())
	if err := term.Check(); err != nil {
		t.Errorf("work that is draining was fenced: %v", err)
	}
	c.settle <- true
	receive(t, "the exit", c.exited)
	if term.Check() == nil {
		t.Error("the term outlived Run")
	}
}

func TestElection(t *testing.T) {
	before := goleak.IgnoreCurrent()
	t.Cleanup(func() { goleak.VerifyNone(t, before) })
	cp, err := controlplane.Start(t.Context(), controlplane.Options{NoControllerManager: true})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cp.Stop)
	for name, test := range map[string]func(*testing.T, Options, *controlplane.Proxy){
		"a released lease is taken at once":                 releasedLeaseIsTakenAtOnce,
		"the lease is renewed while work drains":            leaseIsRenewedWhileWorkDrains,
		"unknown outcomes keep the lease":                   unknownOutcomesKeepTheLease,
		"a stalled leader ends before the next":             stalledLeaderEndsBeforeTheNext,
		"deleting the lease ends only the term":             deletingTheLeaseEndsOnlyTheTerm,
		"a leader hands over to one that runs more":         leaderHandsOverToOneThatRunsMore,
		"one leads although all lack something":             oneLeadsAlthoughAllLackSomething,
		"a holder that publishes nothing holds back nobody": holderThatPublishesNothing,
		"a missing namespace is named with a fix":           missingNamespaceIsNamed,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			proxy, err := controlplane.NewProxy(cp.RESTConfig())
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(proxy.Close)
			test(t, Options{REST: proxy.RESTConfig(), Elect: true, Namespace: "kube-system", Name: strings.ReplaceAll(name, " ", "-"), Duration: 2 * time.Second}, proxy)
		})
	}
}

// With a lease of an hour, only the watch can tell the standby in time.
func releasedLeaseIsTakenAtOnce(t *testing.T, o Options, proxy *controlplane.Proxy) {
	o.Duration = time.Hour
	first := campaignWith(t, o)
	receive(t, "the first term", first.terms)
	second := campaignWith(t, o)
	eventually(t, "the standby knows the holder", func() bool { return second.Status().Holder == first.identity })
	proxy.Cut("leases")
	first.shutdown()
	first.settle <- true
	receive(t, "the takeover", second.terms)
}

func leaseIsRenewedWhileWorkDrains(t *testing.T, o Options, proxy *controlplane.Proxy) {
	o.Duration = 4 * time.Second
	c := campaignWith(t, o)
	term := receive(t, "the term", c.terms)
	c.shutdown()
	shutdown := time.Now()
	eventually(t, "a renewal is sent a whole lease later", func() bool {
		return slices.ContainsFunc(proxy.Requests(), func(r controlplane.Request) bool {
			return r.Verb == "update" && r.Time.Sub(shutdown) > o.Duration
		})
	})
	if err := term.Check(); err != nil {
		t.Error(err)
	}
}

func unknownOutcomesKeepTheLease(t *testing.T, o Options, _ *controlplane.Proxy) {
	c := campaignWith(t, o)
	receive(t, "the term", c.terms)
	c.shutdown()
	c.settle <- false
	receive(t, "the exit", c.exited)
	defer c.lease.dialer.CloseAll()
	if r, _, err := c.lease.read(t.Context()); err != nil || r.holder != c.identity {
		t.Errorf("the lease is %+v, %v", r, err)
	}
}

func stalledLeaderEndsBeforeTheNext(t *testing.T, o Options, proxy *controlplane.Proxy) {
	stalled := o
	stalled.REST = rest.AddUserAgent(proxy.RESTConfig(), "stalled")
	first := campaignWith(t, stalled)
	old := receive(t, "the first term", first.terms)
	heal := proxy.Intercept(func(r controlplane.Request, w http.ResponseWriter, forward func(http.ResponseWriter)) {
		if strings.HasSuffix(r.Header.Get("User-Agent"), "stalled") {
			<-old.Context().Done()
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		forward(w)
	})
	second := campaignWith(t, o)
	receive(t, "the takeover", second.terms)
	if old.Check() == nil || first.Status().Role != RoleStandby {
		t.Fatal("two hosts lead")
	}
	first.settle <- true
	eventually(t, "the failure is reported", func() bool { return first.Status().LastError != "" })
	heal()
	second.shutdown()
	second.settle <- true
	if again := receive(t, "the old leader's return", first.terms); again.Number() != 2 {
		t.Errorf("its term is number %d", again.Number())
	}
}

func deletingTheLeaseEndsOnlyTheTerm(t *testing.T, o Options, _ *controlplane.Proxy) {
	c := campaignWith(t, o)
	term := receive(t, "the term", c.terms)
	if err := coordination.NewForConfigOrDie(o.REST).Leases(o.Namespace).Delete(t.Context(), o.Name, metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	receive(t, "the end of the term", term.Context().Done())
	c.settle <- true
	receive(t, "the next term", c.terms)
}

func (o Options) running(running, failed string) Options {
	o.Plugins = func() Plugins { return Plugins{Running: names(running), Failed: names(failed)} }
	return o
}

func (c *candidate) awaitLacks(t *testing.T, want string) {
	t.Helper()
	eventually(t, "it knows that it lacks ["+want+"]", func() bool {
		lacks, known := c.Lacks()
		return known && slices.Equal(lacks, names(want))
	})
}

// The second round ends with an unknown outcome, so that Lease expires and is not released.
func leaderHandsOverToOneThatRunsMore(t *testing.T, o Options, _ *controlplane.Proxy) {
	o.Duration = 4 * time.Second
	first := campaignWith(t, o.running("", "xy"))
	term := receive(t, "the first term", first.terms)
	for i, better := range []Options{o.running("x", "y"), o.running("xy", "")} {
		next := campaignWith(t, better)
		receive(t, "the leader to stop", term.Stopping())
		if err := term.Check(); err != nil {
			t.Fatalf("the leader may not finish its work: %v", err)
		}
		first.settle <- i == 0
		term = receive(t, "the handover", next.terms)
		if len(first.terms) > 0 {
			t.Fatal("the old leader took the lease again")
		}
		first.awaitLacks(t, []string{"x", "y"}[i])
		first = next
	}
}

func oneLeadsAlthoughAllLackSomething(t *testing.T, o Options, _ *controlplane.Proxy) {
	first := campaignWith(t, o.running("x", "y"))
	receive(t, "the first term", first.terms)
	second := campaignWith(t, o.running("y", "x"))
	second.awaitLacks(t, "x")
	first.awaitLacks(t, "")
	first.shutdown()
	stopped := time.Now()
	first.settle <- true
	receive(t, "the takeover", second.terms)
	if waited := time.Since(stopped); waited < o.Duration/2 {
		t.Errorf("it left the lease to others for only %v", waited)
	}
	second.awaitLacks(t, "")
}

// client-go's lock, which earlier hosts use, keeps the annotations that it finds.
func holderThatPublishesNothing(t *testing.T, o Options, _ *controlplane.Proxy) {
	o.Duration = time.Hour
	first := campaignWith(t, o.running("x", ""))
	receive(t, "the first term", first.terms)
	first.shutdown()
	first.settle <- true
	receive(t, "the exit", first.exited)

	lock := resourcelock.LeaseLock{LeaseMeta: metav1.ObjectMeta{Namespace: o.Namespace, Name: o.Name}, Client: coordination.NewForConfigOrDie(o.REST)}
	r := resourcelock.LeaderElectionRecord{HolderIdentity: "old", LeaseDurationSeconds: 3600, AcquireTime: metav1.Now(), RenewTime: metav1.Now()}
	_, _, err := lock.Get(t.Context())
	if err := cmp.Or(err, lock.Update(t.Context(), r)); err != nil {
		t.Fatal(err)
	}
	second := campaignWith(t, o.running("", "x"))
	second.awaitLacks(t, "")
	r.HolderIdentity = ""
	if err := lock.Update(t.Context(), r); err != nil {
		t.Fatal(err)
	}
	receive(t, "the takeover", second.terms)
}

func missingNamespaceIsNamed(t *testing.T, o Options, _ *controlplane.Proxy) {
	o.Namespace = "absent"
	c := campaignWith(t, o)
	eventually(t, "the error has the fix", func() bool { return strings.Contains(c.Status().LastError, "--lease-namespace") })
}
