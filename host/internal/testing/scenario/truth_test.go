package scenario

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host"
	"github.com/davit-run/davit/host/controlplane"
	"github.com/davit-run/davit/host/internal/load/manifest"
	"github.com/davit-run/davit/host/internal/testing/hosttest"
)

// alwaysShown fails the test if a key was ever reconciled without its object.
func alwaysShown(t *testing.T, p *hosttest.Puppet, name string) {
	t.Helper()
	for _, r := range p.Requests(name) {
		if len(r.Object) == 0 || r.End != nil {
			t.Errorf("%s was told of the end %s, and got the object %q", r.Key, endOf(r), r.Object)
		}
	}
}

// awaitWaiting waits until the host has found that it cannot tell what became of a key's object.
func awaitWaiting(h *hosttest.Host, name, reason string) {
	h.Env.T.Helper()
	hosttest.Eventually(h.Env.T, name+" waits", func() bool {
		return slices.ContainsFunc(h.History("", "", name), func(r host.Reconcile) bool {
			return strings.HasPrefix(r.Message, "waiting") && strings.Contains(r.Message, reason)
		})
	})
}

// applyWhenServed makes an object of a kind whose CRD has just been installed.
func applyWhenServed(e *hosttest.Env, key abi.Key) {
	e.T.Helper()
	hosttest.Eventually(e.T, "the object is made", func() bool { _, err := e.Try("apply", key, "", ""); return err == nil })
}

// rewriteAnswers changes the bodies of the answers to a path. change gets and returns them as text.
func rewriteAnswers(h *hosttest.Host, path string, change func(string) string) {
	h.Proxy.Intercept(func(r controlplane.Request, w http.ResponseWriter, forward func(http.ResponseWriter)) {
		if r.Path != path {
			forward(w)
			return
		}
		answer := httptest.NewRecorder()
		forward(answer)
		w.WriteHeader(answer.Code)
		fmt.Fprint(w, change(answer.Body.String()))
	})
}

func TestAKeyWaitsWhileItsWatchIsNotPermitted(t *testing.T) {
	bothLists(t, func(t *testing.T, e *hosttest.Env, h *hosttest.Host) {
		key := e.Key("v1", "PodTemplate", "kept")
		e.Apply(key, `{metadata: {labels: {of: `+e.NS+`}}, template: `+pod+`}`)
		rule := func(namespaces []string, verbs ...string) manifest.Rule {
			return manifest.Rule{APIGroups: []string{""}, Resources: []string{"podtemplates"}, Verbs: verbs, Namespaces: namespaces}
		}
		script := watching("p", abi.Watch{APIVersion: "v1", Kind: "PodTemplate", Namespaces: []string{}, LabelSelector: "of=" + e.NS, Optional: true})
		p := h.Load(script)
		p.Await("kept")
		for _, permissions := range [][]manifest.Rule{{rule([]string{e.NS}, "list", "watch"), rule(nil, "get", "patch")}, {rule(nil, "patch")}} {
			narrow := script
			narrow.Spec.Permissions = permissions
			p.Reload(narrow)
			p.Wake(key)
			h.Idle()
		}
		alwaysShown(t, p, "kept")
		awaitWaiting(h, "kept", "does not allow")
		p.Forget()
		p.Reload(script)
		p.Await("kept", shows("metadata.name", "kept"))
	})
}

func TestAnObjectIsShownAfterItsCRDCameBackWithAnotherScope(t *testing.T) {
	bothLists(t, func(t *testing.T, e *hosttest.Env, h *hosttest.Host) {
		key := abi.Key{APIVersion: e.Group() + "/v1", Kind: "Nomad", Name: "global"}
		e.InstallCRD(key.Kind, "v1")
		p := h.Load(watching("p", abi.Watch{APIVersion: key.APIVersion, Kind: key.Kind, Namespaces: []string{}}))
		h.Idle()
		// The host never meets the kind while it is missing.
		crd, body := e.CRD(key.Kind, "v1")
		inGap(h, "nomads", func() {
			e.Delete(crd)
			hosttest.Eventually(t, "the CRD is gone", func() bool { return !e.Get(crd).Exists() })
			e.Apply(crd, strings.Replace(body, "Namespaced", "Cluster", 1))
			applyWhenServed(hosttest.On(t, e.Cluster), key)
		})
		p.Await("global")
		alwaysShown(t, p, "global")
	})
}

func TestAnObjectIsShownWhileDiscoveryLagsBehindItsCRD(t *testing.T) {
	bothLists(t, func(t *testing.T, e *hosttest.Env, h *hosttest.Host) {
		key := e.Key(e.Group()+"/v1", "Phoenix", "again")
		e.InstallCRD(key.Kind, "v1")
		p := h.Load(watching("p", abi.Watch{APIVersion: key.APIVersion, Kind: key.Kind}))
		h.Idle()
		rewriteAnswers(h, "/apis/"+key.APIVersion, func(string) string { return `{"resources":[]}` })
		crd, _ := e.CRD(key.Kind, "v1")
		e.Delete(crd)
		awaitState(p, "w0", abi.StateWaiting, abi.CodeKindNotServed)
		hosttest.Eventually(t, "the CRD is gone", func() bool { return !e.Get(crd).Exists() })
		e.InstallCRD(key.Kind, "v1")
		e.Apply(key, "")
		p.Await("again")
		alwaysShown(t, p, "again")
	})
}

func TestAnOwnerIsNotAbsentBecauseItsWatchLags(t *testing.T) {
	bothLists(t, func(t *testing.T, e *hosttest.Env, h *hosttest.Host) {
		e.Account("blind")
		e.Grant("blind", `[{apiGroups: [""], resources: [configmaps, secrets, limitranges], verbs: [list, watch]}]`)
		blind := family()
		blind.Name, blind.Spec.ServiceAccount = "blind", &manifest.Ref{Namespace: e.NS, Name: "blind"}
		puppets := []*hosttest.Puppet{h.Load(family()), h.Load(blind)}
		h.Idle()
		h.Proxy.Hold("secrets")
		e.Apply(e.ConfigMap("child"), `{metadata: {`+parent(e, "new")+`}}`)
		for _, p := range puppets {
			p.Await("new")
			alwaysShown(t, p, "new")
		}
	})
}

func TestAKeyOfAKindThatIsNotServedWaitsForIt(t *testing.T) {
	e, h := fresh(t)
	key := e.Key(e.Group()+"/v1", "Tardy", "a")
	p := h.Load(hosttest.Script{})
	p.Wake(key)
	h.Idle()
	equal(t, "reconciles", len(p.Requests("a")), 0)
	awaitWaiting(h, "a", "does not serve")
	e.InstallCRD(key.Kind, "v1")
	equal(t, "the end", endOf(p.Await("a")), "none")
}

func TestANewDefaultReachesObjectsThatDidNotChange(t *testing.T) {
	bothLists(t, func(t *testing.T, e *hosttest.Env, h *hosttest.Host) {
		key := e.Key(e.Group()+"/v1", "Site", "s")
		e.InstallCRD(key.Kind, "v1")
		e.Apply(key, "")
		p := h.Load(watching("p", abi.Watch{APIVersion: key.APIVersion, Kind: key.Kind, Changes: []string{"metadata.generation"}}))
		p.Await("s")
		crd, body := e.CRD(key.Kind, "v1")
		e.Apply(crd, strings.Replace(body, "type: object,", "type: object, properties: {replicas: {type: integer, default: 3}},", 1))
		// The old watch lasts a few seconds more. An event takes it past the edit, so that it can resume without a list.
		hosttest.Eventually(t, "the default is in force", func() bool { return e.Get(key).Get("replicas").Exists() })
		e.Apply(e.Key(key.APIVersion, key.Kind, "other"), "")
		p.Await("s", shows("replicas", "3"))
	})
}

// garbled passes a watch on, but for the events that hold a word.
type garbled struct {
	http.ResponseWriter
	word string
}

func (g garbled) Write(p []byte) (int, error) {
	_, err := fmt.Fprint(g.ResponseWriter, strings.ReplaceAll(string(p), g.word, `"`))
	return len(p), err
}

func (g garbled) Unwrap() http.ResponseWriter { return g.ResponseWriter }

func TestAnEventThatCannotBeReadIsReportedAndListedPast(t *testing.T) {
	bothLists(t, func(t *testing.T, e *hosttest.Env, h *hosttest.Host) {
		h.Proxy.Intercept(func(r controlplane.Request, w http.ResponseWriter, forward func(http.ResponseWriter)) {
			if r.Verb == "watch" {
				w = garbled{w, "POISON"}
			}
			forward(w)
		})
		p := h.Load(watching("p", configMaps(abi.Watch{})))
		h.Idle()
		e.Apply(e.ConfigMap("a"), `{data: {a: POISON}}`)
		equal(t, "the object", shows("data.a", "POISON")(p.Await("a")), true)
		contains(t, "the store's error", h.Stores("configmaps")[0].LastError, "unreadable")
	})
}

func TestAListThatKeepsExpiringSaysSo(t *testing.T) {
	bothLists(t, func(t *testing.T, e *hosttest.Env, h *hosttest.Host) {
		createMany(e, e.ConfigMap("c"), 40, "")
		var mended atomic.Bool
		h.Proxy.Intercept(func(r controlplane.Request, w http.ResponseWriter, forward func(http.ResponseWriter)) {
			if mended.Load() || r.Resource != "configmaps" || !r.Query.Has("continue") && !r.Query.Has("sendInitialEvents") {
				forward(w)
				return
			}
			http.Error(w, `{"kind":"Status","code":410,"reason":"Expired","message":"too old"}`, http.StatusGone)
		})
		p := h.Load(watching("p", configMaps(abi.Watch{Optional: true})))
		p.Do(job, func(p *hosttest.Pass) {
			list := &abi.List{APIVersion: "v1", Kind: "ConfigMap", Namespace: e.NS, Limit: 1, Live: true}
			list.Continue = succeeds(t, p.Call(abi.Call{List: list})).Continue
			fails(t, p.Call(abi.Call{List: list}), "Expired")
		})
		awaitState(p, "w0", abi.StateWaiting, abi.CodeUnavailable)
		contains(t, "the reason", p.Watch("w0").Message, "expired")
		mended.Store(true)
		p.Await("c39")
	})
}

func TestAKindThatCannotBeWatchedCostsNothing(t *testing.T) {
	bothLists(t, func(t *testing.T, _ *hosttest.Env, h *hosttest.Host) {
		p := h.Load(watching("p", abi.Watch{APIVersion: "v1", Kind: "ComponentStatus", Namespaces: []string{}}))
		awaitState(p, "w0", abi.StateWaiting, abi.CodeKindNotServed)
		contains(t, "the reason", p.Watch("w0").Message, "verb watch")
		equal(t, "requests", h.Sent("componentstatuses", "list", "watch"), 0)
	})
}

func TestOfTwoResourcesOfAKindTheOneWithTheVerbIsUsed(t *testing.T) {
	bothLists(t, func(t *testing.T, e *hosttest.Env, h *hosttest.Host) {
		key := e.Key(e.Group()+"/v1", "Template", "t")
		e.InstallCRD(key.Kind, "v1")
		e.Apply(key, "")
		rewriteAnswers(h, "/apis/"+key.APIVersion, func(text string) string {
			return strings.Replace(text, `"resources":[`, `"resources":[{"name":"processedtemplates","kind":"Template","namespaced":true,"verbs":["create"]},`, 1)
		})
		p := h.Load(watching("p", abi.Watch{APIVersion: key.APIVersion, Kind: key.Kind}))
		p.Await("t", shows("metadata.name", "t"))
		p.Do(job, func(p *hosttest.Pass) { succeeds(t, p.Write("create", e.Key(key.APIVersion, key.Kind, "made"), "{}")) })
	})
}

func TestKeysThatJoinAWatchOfTheirOwnDoNotRunEachOther(t *testing.T) {
	for name, wake := range map[string]abi.Wake{"readers": wakes(abi.WakeReaders), "label": {Mode: abi.WakeLabel, From: "for", APIVersion: "v1", Kind: "ConfigMap"}} {
		t.Run(name, func(t *testing.T) {
			e, h := fresh(t)
			e.Apply(e.Key("v1", "Secret", "s"), `{metadata: {labels: {for: first}}}`)
			script := watching("p", configMaps(abi.Watch{}))
			script.Reconcile = func(p *hosttest.Pass) {
				p.Watch(abi.Watch{Name: "w", APIVersion: "v1", Kind: "Secret", Namespaces: []string{e.NS}, Wake: wake})
				p.Get(e.Key("v1", "Secret", "s"))
			}
			e.Apply(e.ConfigMap("first"), "")
			p := h.Load(script)
			woken(p)
			e.Apply(e.ConfigMap("second"), "")
			equal(t, "woken", woken(p), "second")
		})
	}
}
