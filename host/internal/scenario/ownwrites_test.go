package scenario

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/controlplane"
	"github.com/davit-run/davit/host/internal/hosttest"
	"github.com/davit-run/davit/host/internal/manifest"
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

func TestAnEchoThatOvertakesItsResponseIsSkipped(t *testing.T) {
	e, h := fresh(t)
	key := e.ConfigMap("a")
	e.Apply(key, "")
	p := h.Load(watching("p", configMaps(abi.Watch{})))
	woken(p)
	landed, release := delayResponse(h, "patch", "a")
	pass := p.Begin(key)
	var wg sync.WaitGroup
	wg.Go(func() { succeeds(t, pass.Write("patch", key, `{data: {v: mine}}`)) })
	<-landed
	e.Apply(e.ConfigMap("b"), "")
	p.Await("b") // so the echo has come, and has delayed nothing
	release()
	wg.Wait()
	pass.End(abi.Result{Outcome: abi.OutcomeDone})
	equal(t, "woken", woken(p), "a b")
	equal(t, "echoes skipped", h.Metric("davit_echoes_skipped_total"), 1)
}

func TestAnEchoStillWakesEveryoneElse(t *testing.T) {
	e, h := fresh(t)
	first, second := parent(e, "first"), parent(e, "second")
	both := strings.TrimSuffix(first, "]") + "," + strings.Replace(strings.TrimPrefix(second, "ownerReferences: ["), "true", "false", 1)
	e.Apply(e.ConfigMap("shared"), `{metadata: {`+both+`}}`)
	script := family()
	script.Watches[1].Wake.AnyOwner = true
	a, b := h.Load(script), h.Load(watching("b", configMaps(abi.Watch{})))
	write := func(p *hosttest.Puppet, value string) {
		woken(a)
		woken(b)
		p.Do(e.Key("v1", "Secret", "first"), func(p *hosttest.Pass) { succeeds(t, p.Write("patch", e.ConfigMap("shared"), `{data: {v: `+value+`}}`)) })
	}
	write(a, "one")
	equal(t, "the writer's plugin", woken(a), "first second")
	equal(t, "another plugin", woken(b), "shared")

	script.Watches[1].Echoes = true
	a.Reload(script)
	write(a, "two")
	equal(t, "with echoes", woken(a), "first first second")
}

func TestAPluginThatStampsEveryPassGoesQuiet(t *testing.T) {
	e, h := fresh(t)
	key := e.Key("apps/v1", "Deployment", "d")
	script := watching("p", abi.Watch{APIVersion: key.APIVersion, Kind: key.Kind})
	script.Reconcile = func(p *hosttest.Pass) {
		now := time.Now().UnixNano()
		succeeds(t, p.Write("patch", key, fmt.Sprintf(`{metadata: {annotations: {merge: "%d"}}}`, now)))
		succeeds(t, p.Write("patch", key, fmt.Sprintf(`[{op: add, path: /metadata/annotations/json, value: "%d"}]`, now), asPatch(abi.PatchJSON)))
		succeeds(t, p.Write("apply", key, fmt.Sprintf(`{metadata: {annotations: {apply: "%d"}}}`, now)))
		succeeds(t, p.Write("patch", key, fmt.Sprintf(`{status: {collisionCount: %d}}`, now%1e9), onSubresource("status")))
		succeeds(t, p.Write("patch", key, fmt.Sprintf(`{spec: {replicas: %d}}`, now%1e6), onSubresource("scale")))
		succeeds(t, p.Write("update", key, strings.Replace(string(p.Get(key).Object), `"merge":"`, `"merge":"u`, 1)))
	}
	p := h.Load(script)
	h.Idle()
	e.Apply(key, deployment)
	p.Await("d")
	equal(t, "reconciles", woken(p), "d")
	equal(t, "echoes skipped", h.Metric("davit_echoes_skipped_total"), 6)
}

func TestAForeignEditIsNeverSkipped(t *testing.T) {
	t.Parallel()
	const own, foreign = "own", "foreign"
	for name, steps := range map[string][]string{
		"just before an own patch":            {foreign, own + "1"},
		"between two own patches":             {own + "1", foreign, own + "2"},
		"before a patch that changes nothing": {foreign, own + "0"},
		"in a relist with an own write":       {foreign, own + "1", "relist"},
	} {
		t.Run(name, func(t *testing.T) {
			e, h := fresh(t)
			key := e.ConfigMap("a")
			e.Apply(key, `{data: {own: own0}}`)
			p := h.Load(watching("p", configMaps(abi.Watch{})))
			woken(p)
			h.Proxy.Hold("configmaps")
			resume := h.Proxy.Release
			p.Do(key, func(p *hosttest.Pass) {
				for _, step := range steps {
					switch step {
					case foreign:
						e.Patch(key, `{data: {theirs: edit}}`)
					case "relist":
						resume = h.Proxy.Expire
					default:
						succeeds(t, p.Write("patch", key, `{data: {own: `+step+`}}`))
					}
				}
			})
			p.Forget()
			resume("configmaps")
			p.Await("a", shows("data.theirs", "edit"))
		})
	}
}

func TestAWriteToTheRequestsObjectNeverHitsItsSuccessor(t *testing.T) {
	e, h := fresh(t)
	e.InstallCRD("Thing", "v1")
	key := e.Key(e.Group()+"/v1", "Thing", "t")
	e.Apply(key, "")
	p := h.Load(watching("p", abi.Watch{APIVersion: key.APIVersion, Kind: key.Kind}))
	h.Idle()
	h.Proxy.Hold("things")
	p.Do(key, func(p *hosttest.Pass) {
		e.Delete(key)
		fails(t, p.Write("apply", key, `{spec: {v: 1}}`), abi.CodeNotFound)
		e.Apply(key, "")
		fails(t, p.Write("apply", key, `{spec: {v: 1}}`), abi.CodeConflict, "made again")
		fails(t, p.Write("patch", key, `{status: {v: 1}}`, onSubresource("status")), abi.CodeConflict, "made again")
		fails(t, p.Write("delete", key, ""), abi.CodeConflict)
	})
	equal(t, "the successor", e.Get(key).Get("[metadata.generation,status]").Raw, "[1]")
}

func TestAPatchLandsOnAnObjectThatNeverRests(t *testing.T) {
	e, h := fresh(t)
	key := e.ConfigMap("busy")
	e.Apply(key, "")
	p := reading(h, manifest.Spec{Finalizers: []string{"a.b/mine"}}, configMaps(abi.Watch{}))
	h.Proxy.Intercept(func(r controlplane.Request, w http.ResponseWriter, forward func(http.ResponseWriter)) {
		if r.Verb == "patch" {
			_, _ = e.Try("patch", key, "", fmt.Sprintf(`{data: {noise: "%d"}}`, time.Now().UnixNano()))
		}
		forward(w)
	})
	p.Do(job, func(p *hosttest.Pass) {
		succeeds(t, p.Write("patch", key, `{data: {merged: it}}`))
		succeeds(t, p.Write("patch", key, `[{op: add, path: /data/added, value: it}]`, asPatch(abi.PatchJSON)))
		succeeds(t, p.Write("apply", key, `{data: {applied: it}}`))
		fails(t, p.Write("patch", key, `{metadata: {finalizers: [a.b/mine]}}`), abi.CodeConflict)
	})
	equal(t, "the data", e.Get(key).Get("data.[merged,added,applied]").Raw, `["it","it","it"]`)
}

func TestARepeatedApplyCostsNoRequest(t *testing.T) {
	e, h := fresh(t)
	key := e.ConfigMap("a")
	p := h.Load(hosttest.Script{Watches: []abi.Watch{configMaps(abi.Watch{Wake: wakes(abi.WakeNone)})}, Spec: manifest.Spec{Limits: limitsOf(hosttest.Patience)}})
	apply := func(body string, times, wantRequests int) {
		t.Helper()
		h.Idle()
		before := h.Sent("configmaps", "patch", "get")
		p.Do(job, func(p *hosttest.Pass) {
			reply := p.Repeat(times, abi.Call{Apply: &abi.Write{Key: key, Body: []byte(`{"data":{"v":"` + body + `"}}`), Force: true}})
			equal(t, "the reply", reply.At("data.v").Str, body)
		})
		equal(t, "requests", h.Sent("configmaps", "patch", "get")-before, wantRequests)
	}
	apply("one", 10_000, 1)
	equal(t, "applies saved", h.Metric("davit_applies_saved_total"), 9999)
	apply("two", 2, 1)
	e.Patch(key, `{data: {v: drifted}}`)
	apply("two", 2, 1)
	e.Delete(key)
	apply("two", 2, 1)

	// The store's own test makes 10,000 such writes.
	h.Proxy.Hold("configmaps")
	p.Do(job, func(p *hosttest.Pass) {
		succeeds(t, p.Repeat(200, abi.Call{Patch: &abi.Write{Key: key, Body: []byte(`{"data":{"v":"two"}}`)}}))
	})
	equal(t, "records", h.Stores("configmaps")[0].Unconfirmed, 0)
}

func TestPluginsThatFightAreSlowedAndNamed(t *testing.T) {
	e, h := fresh(t)
	key := e.ConfigMap("prize")
	for _, name := range []string{"red", "blue"} {
		script := watching(name, configMaps(abi.Watch{}))
		script.Reconcile = func(p *hosttest.Pass) { p.Write("patch", key, `{data: {colour: `+name+`}}`) }
		h.Load(script)
	}
	e.Apply(key, "")
	hosttest.Eventually(t, "the warning", func() bool { return strings.Contains(h.Log(), "keep overwriting each other") })
	_, warning, _ := strings.Cut(h.Log(), "keep overwriting each other")
	warning, _, _ = strings.Cut(warning, "\n")
	contains(t, "the warning", warning, "=red", "=blue", key.String())
	hosttest.Eventually(t, "both keys rest", func() bool {
		return h.Metric("davit_fight_writes_total") >= 3 && h.Metric("davit_queue_keys", `state="delayed"`) == 2
	})
}
