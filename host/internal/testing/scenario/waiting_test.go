package scenario

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host"
	"github.com/davit-run/davit/host/controlplane"
	"github.com/davit-run/davit/host/internal/load/manifest"
	"github.com/davit-run/davit/host/internal/testing/hosttest"
)

func TestAWatchWaitsForItsCRDEachTime(t *testing.T) {
	bothLists(t, func(t *testing.T, e *hosttest.Env, h *hosttest.Host) {
		key := e.Key(e.Group()+"/v1", "Late", "")
		p := h.Load(hosttest.Script{
			Controllers: []abi.Controller{{Name: "late"}, {Name: "other"}},
			Watches: []abi.Watch{
				{APIVersion: key.APIVersion, Kind: key.Kind},
				configMaps(abi.Watch{Controller: "late", ObjectName: "held-back"}),
				configMaps(abi.Watch{Controller: "other", ObjectName: "unhindered"}),
				{Controller: "other", APIVersion: key.APIVersion, Kind: key.Kind, Optional: true, Wake: wakes(abi.WakeNone)},
			},
		})
		p.Await("unhindered")
		began := time.Now()
		for _, key.Name = range []string{"first", "second"} {
			awaitState(p, "w0", abi.StateWaiting, abi.CodeKindNotServed)
			contains(t, "the reason", p.Watch("w0").Message, "CRD")
			equal(t, "ready", p.Status().Controllers[0].Ready, false)
			if key.Name == "first" {
				equal(t, "reconciles before the sync", len(p.Requests("held-back")), 0)
			}
			e.InstallCRD("Late", "v1")
			e.Apply(key, "")
			p.Await(key.Name, shows("metadata.name", key.Name))
			crd, _ := e.CRD("Late", "v1")
			e.Delete(crd)
			hosttest.Eventually(t, "the CRD is gone", func() bool { return !e.Get(crd).Exists() })
		}
		if n := h.Sent("lates", "list", "watch"); n > 25+int(time.Since(began).Seconds()) {
			t.Errorf("%d requests for a kind that was mostly missing", n)
		}
	})
}

func TestAPluginOnAnotherVersionOfACRDCarriesOn(t *testing.T) {
	bothLists(t, func(t *testing.T, e *hosttest.Env, h *hosttest.Host) {
		e.InstallCRD("Twin", "v1", "v2")
		one := h.Load(watching("one", abi.Watch{APIVersion: e.Group() + "/v1", Kind: "Twin"}))
		two := h.Load(watching("two", abi.Watch{APIVersion: e.Group() + "/v2", Kind: "Twin"}))
		e.Apply(e.Key(e.Group()+"/v1", "Twin", "before"), "")
		two.Await("before")
		e.Apply(e.CRD("Twin", "v1"))
		awaitState(two, "w0", abi.StateWaiting, abi.CodeKindNotServed)
		e.Apply(e.Key(e.Group()+"/v1", "Twin", "after"), "")
		one.Await("after")
		equal(t, "reconciles on the lost version", len(two.Requests()), 1)
		equal(t, "objects that its store still holds", h.Stores("twins")[1].Objects, 1)
	})
}

func TestAForbiddenWatchHoldsUpNobodyAndRecovers(t *testing.T) {
	bothLists(t, func(t *testing.T, e *hosttest.Env, h *hosttest.Host) {
		e.Account("a")
		const base = `{apiGroups: [""], resources: [configmaps, limitranges], verbs: [get, list, watch]}`
		e.Grant("a", "["+base+"]")
		script := policies(e, "v1")
		script.Name, script.Spec.ServiceAccount = "a", &manifest.Ref{Namespace: e.NS, Name: "a"}
		a, b := h.Load(script), h.Load(watching("b", abi.Watch{APIVersion: "v1", Kind: "Pod"}))
		createMany(e, e.ConfigMap("policy"), 50, `{data: {kind: Pod}}`)
		for i := range 50 {
			a.Await(fmt.Sprint("policy", i))
		}
		awaitState(a, "Pod", abi.StateWaiting, abi.CodeForbidden)
		contains(t, "the store's error", h.Page("/status"), "cannot")
		e.Apply(e.Key("v1", "Pod", "pod"), pod)
		b.Await("pod")
		equal(t, "what a saw of b's store", len(a.Requests("pod")), 0)

		a.Forget()
		e.Grant("a", "["+base+`, {apiGroups: [""], resources: [pods], verbs: [list, watch]}]`)
		a.Await("pod", shows("kind", "Pod"))
		a.Await("policy49", func(r abi.Request) bool { return r.Causes[0].Type == abi.CauseWatch })
	})
}

func TestAWatchStartsOnceTheServerStopsFailing(t *testing.T) {
	bothLists(t, func(t *testing.T, e *hosttest.Env, h *hosttest.Host) {
		var failing atomic.Pointer[string]
		failing.Store(new("/apis/apps/v1"))
		h.Proxy.Intercept(func(r controlplane.Request, w http.ResponseWriter, forward func(http.ResponseWriter)) {
			if strings.HasSuffix(r.Path, *failing.Load()) {
				http.Error(w, "broken", http.StatusInternalServerError)
			} else {
				forward(w)
			}
		})
		e.Apply(e.Key("apps/v1", "Deployment", "d"), deployment)
		p := h.Load(watching("p", abi.Watch{APIVersion: "apps/v1", Kind: "Deployment"}))
		for _, step := range []struct{ says, next string }{{"discover apps/v1", "/deployments"}, {"list deployments", "nothing"}} {
			hosttest.Eventually(t, "the status names the failure", func() bool { return strings.Contains(p.Watch("w0").Message, step.says) })
			equal(t, "the state", fmt.Sprint(p.Watch("w0").State, p.Watch("w0").Reason, p.Status().Warm), "waitingUnavailablefalse")
			failing.Store(&step.next)
		}
		p.Await("d")
		awaitState(p, "w0", abi.StateSynced, "")
	})
}

func TestASilentWatchIsReplaced(t *testing.T) {
	t.Parallel()
	for name, streaming := range map[string]bool{"streaming": true, "plain": false} {
		t.Run(name, func(t *testing.T) {
			e, h := fresh(t, func(c *host.Config) { c.StreamingLists, c.WatchTimeout = streaming, time.Second })
			p := h.Load(watching("p", configMaps(abi.Watch{})))
			h.Idle()
			silenced, over := make(chan struct{}), make(chan struct{})
			defer close(over)
			var once atomic.Bool
			h.Proxy.Intercept(func(r controlplane.Request, w http.ResponseWriter, forward func(http.ResponseWriter)) {
				if r.Resource != "configmaps" || r.Verb != "watch" || once.Swap(true) {
					forward(w)
					return
				}
				_ = http.NewResponseController(w).Flush()
				close(silenced)
				<-over
			})
			<-silenced
			e.Apply(e.ConfigMap("unheard"), "")
			p.Await("unheard")
		})
	}
}
