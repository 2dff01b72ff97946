package scenario

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/controlplane"
	"github.com/davit-run/davit/host/internal/load/manifest"
	"github.com/davit-run/davit/host/internal/testing/hosttest"
)

// reading loads a plugin whose watches wake nobody, and holds them once they have synced.
func reading(h *hosttest.Host, spec manifest.Spec, watches ...abi.Watch) *hosttest.Puppet {
	h.Env.T.Helper()
	for i := range watches {
		watches[i].Wake = wakes(abi.WakeNone)
	}
	p := h.Load(hosttest.Script{Watches: watches, Spec: spec})
	h.Idle()
	for _, w := range watches {
		h.Proxy.Hold(strings.ToLower(w.Kind) + "s")
	}
	return p
}

// delayResponse lets the first write of that verb to a name reach the API server, and keeps its response
// back until release is called. landed is closed once the server has answered.
func delayResponse(h *hosttest.Host, verb, name string) (landed <-chan struct{}, release func()) {
	answered, released := make(chan struct{}), make(chan struct{})
	var first sync.Once
	h.Proxy.Intercept(func(r controlplane.Request, w http.ResponseWriter, forward func(http.ResponseWriter)) {
		mine := false
		if r.Verb == verb && r.Name == name {
			first.Do(func() { mine = true })
		}
		if !mine {
			forward(w)
			return
		}
		response := httptest.NewRecorder()
		forward(response)
		close(answered)
		<-released
		w.WriteHeader(response.Code)
		_, _ = w.Write(response.Body.Bytes())
	})
	release = sync.OnceFunc(func() { close(released) })
	h.Env.T.Cleanup(release)
	return answered, release
}

func drained(h *hosttest.Host, resource string) {
	h.Env.T.Helper()
	hosttest.Eventually(h.Env.T, "the records drain", func() bool { return h.Stores(resource)[0].Unconfirmed == 0 })
}

func TestAChildIsCreatedOnceWhileItsWatchIsHeld(t *testing.T) {
	e, h := fresh(t)
	p := reading(h, manifest.Spec{}, configMaps(abi.Watch{Indexes: map[string]string{"of": "data.of"}}))
	other := h.Load(watching("other", configMaps(abi.Watch{MetadataOnly: true, Wake: wakes(abi.WakeNone)})))
	h.Idle("configmaps")
	for range 5 {
		p.Do(job, func(p *hosttest.Pass) {
			children := p.Call(abi.Call{List: &abi.List{APIVersion: "v1", Kind: "ConfigMap", Namespace: e.NS, Index: &abi.IndexMatch{Name: "of", Value: "job"}}})
			if len(succeeds(t, children).Items) == 0 {
				succeeds(t, p.Write("create", e.ConfigMap(""), `{metadata: {generateName: child-}, data: {of: job}}`))
			}
		})
	}
	equal(t, "children", len(e.List(e.ConfigMap(""), "")), 1)
	other.Do(job, func(p *hosttest.Pass) {
		equal(t, "what another plugin lists", len(p.List(e.ConfigMap(""), "").Items), 1)
	})
	equal(t, "live reads", h.Metric("davit_live_reads_total"), 0)
	h.Proxy.Release("configmaps")
	drained(h, "configmaps")
}

func TestAMemberIsDeletedOnceWhileItsWatchIsHeld(t *testing.T) {
	t.Parallel()
	for name, body := range map[string]string{"at once": "", "with finalizers": `{metadata: {finalizers: [a.b/c]}}`} {
		t.Run(name, func(t *testing.T) {
			e, h := fresh(t)
			createMany(e, e.ConfigMap("m"), 3, body)
			p := reading(h, manifest.Spec{}, configMaps(abi.Watch{}))
			for i := range 2 {
				p.Do(job, func(p *hosttest.Pass) {
					members := p.List(e.ConfigMap(""), "")
					if len(members.Items)-strings.Count(members.Text, "deletionTimestamp") == 3 {
						succeeds(t, p.Write("delete", e.ConfigMap(fmt.Sprint("m", i)), ""))
					}
				})
			}
			equal(t, "deletes", h.Sent("configmaps", "delete"), 1)
			equal(t, "live reads", h.Metric("davit_live_reads_total"), 0)
		})
	}
}

func TestAnOwnCreateThatIsDeletedInAGapWakesItsOwner(t *testing.T) {
	bothLists(t, func(t *testing.T, e *hosttest.Env, h *hosttest.Host) {
		owned, p := parent(e, "owner"), h.Load(family())
		h.Idle()
		inGap(h, "configmaps", func() {
			p.Do(e.Key("v1", "Secret", "owner"), func(p *hosttest.Pass) { succeeds(t, p.Write("create", e.ConfigMap("c"), `{metadata: {`+owned+`}}`)) })
			e.Delete(e.ConfigMap("c"))
			p.Forget()
		})
		equal(t, "the cause", p.Await("owner").Causes[0].Type, abi.CauseDeleted)
		p.Do(job, func(p *hosttest.Pass) { fails(t, p.Get(e.ConfigMap("c")), abi.CodeNotFound) })
	})
}

func TestOldEventsNeverBringBackADeletedObject(t *testing.T) {
	e, h := fresh(t)
	key := e.ConfigMap("a")
	e.Apply(key, "")
	reading(h, manifest.Spec{}, configMaps(abi.Watch{})).Do(job, func(p *hosttest.Pass) {
		for i := range 20 {
			e.Apply(key, fmt.Sprintf(`{data: {v: "%d"}}`, i))
		}
		succeeds(t, p.Write("delete", key, ""))
		fails(t, p.Get(key), abi.CodeNotFound)
		uid := p.Write("create", key, `{}`).At("metadata.uid").Str
		h.Proxy.Release("configmaps")
		for more := true; more && !t.Failed(); {
			more = h.Stores("configmaps")[0].Unconfirmed > 0
			equal(t, "the UID", p.Get(key).At("metadata.uid").Str, uid)
		}
	})
}

func TestListsFollowWritesInAndOutOfASelector(t *testing.T) {
	e, h := fresh(t)
	e.Apply(e.ConfigMap("stays"), `{metadata: {labels: {in: "yes"}}}`)
	e.Apply(e.ConfigMap("leaves"), `{metadata: {labels: {in: "yes"}}}`)
	p := h.Load(watching("p", configMaps(abi.Watch{LabelSelector: "in=yes"})))
	woken(p)
	h.Proxy.Hold("configmaps")
	p.Do(job, func(p *hosttest.Pass) {
		step := func(r hosttest.Reply, want string) {
			t.Helper()
			succeeds(t, r)
			equal(t, "the list", p.List(e.ConfigMap(""), "in=yes").Names(), want)
		}
		step(p.Write("create", e.ConfigMap("outside"), `{}`), "leaves stays")
		step(p.Write("create", e.ConfigMap("dry"), `{metadata: {labels: {in: "yes"}}}`, dryRun), "leaves stays")
		step(p.Write("delete", e.ConfigMap("stays"), "", dryRun), "leaves stays")
		step(p.Write("patch", e.ConfigMap("leaves"), `{metadata: {labels: {in: "no"}}}`), "stays")
		step(p.Write("create", e.ConfigMap("enters"), `{}`), "stays")
		step(p.Write("patch", e.ConfigMap("enters"), `{metadata: {labels: {in: "yes"}}}`), "enters stays")
	})
	equal(t, "live reads", h.Metric("davit_live_reads_total"), 0)
	equal(t, "the dry runs had no effect", fmt.Sprint(e.Get(e.ConfigMap("dry")).Exists(), e.Get(e.ConfigMap("stays")).Exists()), "false true")
	h.Proxy.Release("configmaps")
	equal(t, "the end", p.Await("leaves").End.Reason, abi.EndLeft)
	equal(t, "woken", woken(p), "enters job leaves")
	drained(h, "configmaps")
}

func TestListsFollowWritesUnderAFieldSelector(t *testing.T) {
	e, h := fresh(t)
	reading(h, manifest.Spec{}, abi.Watch{APIVersion: "v1", Kind: "Pod", FieldSelector: "spec.nodeName=n1"}).Do(job, func(p *hosttest.Pass) {
		list := func() string {
			return p.Call(abi.Call{List: &abi.List{APIVersion: "v1", Kind: "Pod", Namespace: e.NS, FieldSelector: "spec.nodeName=n1"}}).Names()
		}
		succeeds(t, p.Write("create", e.Key("v1", "Pod", "here"), `{spec: {nodeName: n1, containers: [{name: c, image: i}]}}`))
		succeeds(t, p.Write("create", e.Key("v1", "Pod", "unbound"), pod))
		equal(t, "the list", list(), "here")
		succeeds(t, p.Write("create", e.Key("v1", "Pod", "unbound"), `{target: {name: n1}}`, onSubresource("binding")))
		equal(t, "after a binding", list(), "here unbound")
	})
}

func TestWritesWhoseResponseHidesTheResultAreReadRight(t *testing.T) {
	e, h := fresh(t)
	e.InstallCRD("Twin", "v1", "v2")
	twin, other := e.Key(e.Group()+"/v1", "Twin", "t"), e.Key(e.Group()+"/v2", "Twin", "t")
	dying, scaled, evicted := e.ConfigMap("dying"), e.Key("apps/v1", "Deployment", "d"), e.Key("v1", "Pod", "p")
	e.Apply(dying, `{metadata: {finalizers: [a.b/mine]}}`)
	e.Delete(dying)
	e.Apply(scaled, deployment)
	e.Apply(evicted, pod)
	e.Apply(twin, `{spec: {v: old}}`)
	p := reading(h, manifest.Spec{Finalizers: []string{"a.b/mine"}}, configMaps(abi.Watch{}),
		abi.Watch{APIVersion: "apps/v1", Kind: "Deployment"}, abi.Watch{APIVersion: twin.APIVersion, Kind: "Twin"}, abi.Watch{APIVersion: "v1", Kind: "Pod"})
	p.Do(job, func(p *hosttest.Pass) {
		succeeds(t, p.Write("patch", dying, `{metadata: {finalizers: []}}`))
		fails(t, p.Get(dying), abi.CodeNotFound)
		equal(t, "the list", p.List(dying, "").Names(), "")

		succeeds(t, p.Write("patch", scaled, `{spec: {replicas: 5}}`, onSubresource("scale")))
		equal(t, "after /scale", p.Get(scaled).At("[kind,spec.replicas,spec.template.metadata.labels.a]").Raw, `["Deployment",5,"b"]`)

		succeeds(t, p.Write("create", evicted, `{}`, onSubresource("eviction")))
		fails(t, p.Get(evicted), abi.CodeNotFound)

		succeeds(t, p.Write("patch", other, `{spec: {v: new}}`))
		equal(t, "through another version", p.Get(twin).At("[apiVersion,spec.v]").Raw, `["`+twin.APIVersion+`","new"]`)
		contains(t, "its list", p.List(twin, "").Text, twin.APIVersion, "new")
	})
	// Its watch is still held, so only a list can clear the record.
	drained(h, "twins")
}

func TestAWriteWithAnUnknownOutcomeIsReadLive(t *testing.T) {
	e, h := fresh(t)
	p := reading(h, manifest.Spec{}, configMaps(abi.Watch{}))
	h.Proxy.Intercept(func(r controlplane.Request, w http.ResponseWriter, forward func(http.ResponseWriter)) {
		if r.Verb != "create" {
			forward(w)
			return
		}
		forward(httptest.NewRecorder())
		w.WriteHeader(http.StatusGatewayTimeout)
	})
	p.Do(job, func(p *hosttest.Pass) {
		fails(t, p.Write("create", e.ConfigMap("named"), `{}`), abi.CodeOutcomeUnknown)
		succeeds(t, p.Get(e.ConfigMap("named")))
		fails(t, p.Write("create", e.ConfigMap(""), `{metadata: {generateName: a-}}`), abi.CodeOutcomeUnknown)
		equal(t, "listed", len(p.List(e.ConfigMap(""), "").Items), 2)
	})
	drained(h, "configmaps")
}

func TestReadsNeverGoBackWhenResponsesCross(t *testing.T) {
	e, h := fresh(t)
	key := e.ConfigMap("a")
	e.Apply(key, "")
	p := reading(h, manifest.Spec{}, configMaps(abi.Watch{}))
	landed, release := delayResponse(h, "patch", "a")
	slow := p.Begin(abi.Key{Name: "slow"})
	var wg sync.WaitGroup
	wg.Go(func() { succeeds(t, slow.Write("patch", key, `{data: {v: first}}`)) })
	<-landed
	p.Do(job, func(p *hosttest.Pass) {
		succeeds(t, p.Write("patch", key, `{data: {v: second}}`))
		release()
		wg.Wait()
		equal(t, "the value", p.Get(key).At("data.v").Str+" "+slow.Get(key).At("data.v").Str, "second second")
	})
	slow.End(abi.Result{Outcome: abi.OutcomeDone})
}
