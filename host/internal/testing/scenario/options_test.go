package scenario

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"
	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/load/manifest"
	"github.com/davit-run/davit/host/internal/testing/hosttest"
)

// createMany creates objects whose names are the key's with a number.
func createMany(e *hosttest.Env, key abi.Key, n int, body string) {
	e.T.Helper()
	var g errgroup.Group
	g.SetLimit(8)
	for i := range n {
		g.Go(func() error {
			numbered := key
			numbered.Name += fmt.Sprint(i)
			_, err := e.Try("create", numbered, "", body)
			return err
		})
	}
	hosttest.Must(e.T, g.Wait())
}

func limitsOf(timeout time.Duration) manifest.Limits {
	return manifest.Limits{Timeout: &metav1.Duration{Duration: timeout}}
}

func TestEachWakeModeFindsItsKeys(t *testing.T) {
	bothLists(t, func(t *testing.T, e *hosttest.Env, h *hosttest.Host) {
		secret := func(mode abi.WakeMode, from string) abi.Wake {
			return abi.Wake{Mode: mode, APIVersion: "v1", Kind: "Secret", From: from}
		}
		anyOwner := abi.Wake{Mode: abi.WakeOwner, APIVersion: "v1", Kind: "Namespace", AnyOwner: true}
		p := h.Load(watching("p",
			configMaps(abi.Watch{Wake: secret(abi.WakeLabel, "a.b/for")}), configMaps(abi.Watch{Wake: secret(abi.WakeAnnotation, "a.b/for")}),
			configMaps(abi.Watch{Wake: anyOwner}), configMaps(abi.Watch{Wake: wakes(abi.WakeNone)}),
			configMaps(abi.Watch{LabelSelector: "fixed", Wake: abi.Wake{Mode: abi.WakeKey, Key: &abi.Key{Name: "fixed"}}})))
		equal(t, "at the start", woken(p), "fixed")

		e.Apply(e.ConfigMap("a"), `{metadata: {labels: {a.b/for: one, fixed: ""}, annotations: {a.b/for: elsewhere/two}}}`)
		equal(t, "a label's key", p.Await("one").Key, e.Key("v1", "Secret", "one"))
		equal(t, "an annotation's namespace", p.Await("two").Key.Namespace, "elsewhere")
		equal(t, "woken", woken(p), "fixed one two")
		e.Apply(e.ConfigMap("b"), `{metadata: {annotations: {a.b/for: "../../x"}}}`)
		equal(t, "woken by a name that no object can have", woken(p), "")

		uid := e.Get(abi.Key{APIVersion: "v1", Kind: "Namespace", Name: e.NS}).Get("metadata.uid").Str
		e.Apply(e.ConfigMap("c"), `{metadata: {ownerReferences: [{apiVersion: v1, kind: Namespace, name: `+e.NS+`, uid: `+uid+`}]}}`)
		equal(t, "a cluster-scoped owner's namespace", p.Await(e.NS, shows("metadata.uid", uid)).Key.Namespace, "")
	})
}

func TestReadersAreWokenByWhatTheyLastRead(t *testing.T) {
	bothLists(t, func(t *testing.T, e *hosttest.Env, h *hosttest.Host) {
		p := h.Load(hosttest.Script{
			Watches:   []abi.Watch{configMaps(abi.Watch{Wake: wakes(abi.WakeReaders), Indexes: map[string]string{"colour": "data.colour"}})},
			Reconcile: func(p *hosttest.Pass) { p.End(abi.Result{Outcome: abi.OutcomeTerminal}) },
		})
		p.Do(abi.Key{Name: "get"}, func(p *hosttest.Pass) { fails(t, p.Get(e.ConfigMap("a")), abi.CodeNotFound) })
		p.Do(abi.Key{Name: "label"}, func(p *hosttest.Pass) { p.List(e.ConfigMap(""), "team in (x,y),!off") })
		p.Do(abi.Key{Name: "index"}, func(p *hosttest.Pass) {
			succeeds(t, p.Call(abi.Call{List: &abi.List{APIVersion: "v1", Kind: "ConfigMap", Namespace: e.NS, Index: &abi.IndexMatch{Name: "colour", Value: "red"}}}))
		})
		woken(p)
		// Each of these reconciles fails, so the reads stay on record.
		for _, step := range [][3]string{
			{"a", "", "get"},
			{"b", `{metadata: {labels: {team: z}}, data: {colour: blue}}`, ""},
			{"b", `{metadata: {labels: {team: x}}, data: {colour: red}}`, "index label"},
			{"b", `{metadata: {labels: {team: x, "off": ""}}}`, "index label"},
			{"b", `{metadata: {labels: {team: x, "off": again}}}`, ""},
		} {
			e.Apply(e.ConfigMap(step[0]), step[1])
			equal(t, "woken by "+step[0]+step[1], woken(p), step[2])
		}
		p.Do(abi.Key{Name: "get"}, func(p *hosttest.Pass) { p.Get(e.ConfigMap("b")) })
		woken(p)
		e.Delete(e.ConfigMap("a"))
		equal(t, "woken by what it no longer reads", woken(p), "")
		e.Delete(e.ConfigMap("b"))
		equal(t, "woken by a deletion", woken(p), "get")
	})
}

func TestChangesFilterUpdatesButNeverDeletions(t *testing.T) {
	bothLists(t, func(t *testing.T, e *hosttest.Env, h *hosttest.Host) {
		key := e.Key("v1", "Pod", "p")
		p := h.Load(watching("p", abi.Watch{APIVersion: "v1", Kind: "Pod", Changes: []string{"spec.containers[*].image", `metadata.labels["a.b/c"]`}}))
		woken(p)
		e.Apply(key, pod)
		equal(t, "a creation", woken(p), "p")
		for _, step := range [][2]string{
			{`{metadata: {labels: {a: b}, finalizers: [a.b/c]}}`, ""},
			{`{metadata: {labels: {a.b/c: d}}}`, "p"},
		} {
			e.Patch(key, step[0])
			equal(t, step[0], woken(p), step[1])
		}
		e.Apply(key, strings.Replace(pod, "image: i", "image: j", 1))
		equal(t, "an item of a list", woken(p), "p")
		e.Delete(key)
		p.Await("p", func(r abi.Request) bool { return gjson.GetBytes(r.Object, "metadata.deletionTimestamp").Exists() })
		e.Patch(key, `{metadata: {finalizers: null}}`)
		equal(t, "the end", p.Await("p", hasEnd).End.Reason, abi.EndDeleted)
	})
}

func TestAnAnswersShapeDoesNotDependOnItsSource(t *testing.T) {
	bothLists(t, func(t *testing.T, e *hosttest.Env, h *hosttest.Host) {
		key := e.ConfigMap("a")
		e.Apply(key, `{metadata: {labels: {a.b/c: d, other: x}}, data: {keep: "1", drop: "2"}}`)
		var first string
		for _, c := range []struct {
			watches []abi.Watch
			live    int
		}{
			{nil, 6}, {[]abi.Watch{configMaps(abi.Watch{MetadataOnly: true, Wake: wakes(abi.WakeNone)})}, 3},
			{[]abi.Watch{configMaps(abi.Watch{Wake: wakes(abi.WakeNone)})}, 0},
		} {
			p := h.Load(hosttest.Script{Watches: c.watches})
			var answers string
			p.Do(job, func(p *hosttest.Pass) {
				for _, fields := range [][]string{nil, {"data.keep"}, {`metadata.labels["a.b/c"]`}} {
					answers += p.Get(key, fields...).Text + "\n"
					answers += p.Call(abi.Call{List: &abi.List{APIVersion: "v1", Kind: "ConfigMap", Namespace: e.NS, Fields: fields}}).Text + "\n"
				}
			})
			equal(t, "live reads", h.Metric("davit_live_reads_total"), float64(c.live))
			if first == "" {
				first = answers
			}
			equal(t, "answers", answers, first)
			p.Remove()
		}
		lines := strings.Split(first, "\n")
		equal(t, "fields of the body", gjson.Get(lines[2], "object.[data,metadata.@keys]").Raw, `[{"keep":"1"},["name","namespace","uid","resourceVersion"]]`)
		equal(t, "fields of metadata", gjson.Get(lines[5], "items.0.[kind,metadata.labels,data]").Raw, `["ConfigMap",{"a.b/c":"d"}]`)
	})
}

func TestAMetadataOnlyStoreKeepsNoBodies(t *testing.T) {
	bothLists(t, func(t *testing.T, e *hosttest.Env, h *hosttest.Host) {
		e.Apply(e.ConfigMap("a"), fmt.Sprintf(`{data: {a: %s}}`, strings.Repeat("x", 100_000)))
		p := h.Load(hosttest.Script{
			Controllers: []abi.Controller{{Name: "light", Fields: []string{"metadata"}}, {Name: "heavy"}},
			Watches:     []abi.Watch{configMaps(abi.Watch{MetadataOnly: true}), configMaps(abi.Watch{MetadataOnly: true, Controller: "heavy"})},
		})
		h.Idle()
		for _, r := range p.Requests() {
			equal(t, r.Controller+" has the body", gjson.GetBytes(r.Object, "data").Exists(), r.Controller == "heavy")
		}
		equal(t, "reconciles and gets", fmt.Sprint(len(p.Requests()), h.Sent("configmaps", "get")), "2 1")
		equal(t, "the store is small", h.Stores("configmaps")[0].Bytes < 1000, true)
	})
}

func TestGetsOfOneVersionShareARequestWhereAStoreHasOnlyMetadata(t *testing.T) {
	e, h := fresh(t)
	key := e.ConfigMap("a")
	e.Apply(key, `{data: {v: old}}`)
	p := h.Load(watching("p", configMaps(abi.Watch{MetadataOnly: true, Wake: wakes(abi.WakeNone)})))
	value := func(p *hosttest.Pass) string { return gjson.Get(p.Get(key).Text, "object.data.v").Str }
	h.Idle()
	p.Do(job, func(p *hosttest.Pass) {
		for range 20 {
			equal(t, "the value", value(p), "old")
		}
		equal(t, "there are few gets", h.Sent("configmaps", "get") < 5, true)
		h.Proxy.Hold("configmaps")
		p.Call(abi.Call{Patch: &abi.Write{Key: key, Body: []byte(`{"data":{"v":"own"}}`)}})
		equal(t, "the value after an own write", value(p), "own")
		h.Proxy.Release("configmaps")
		e.Apply(key, `{data: {v: new}}`)
		hosttest.Eventually(t, "another's write shows", func() bool { return value(p) == "new" })
	})
}

func TestListsSelectLookUpAndPage(t *testing.T) {
	bothLists(t, func(t *testing.T, e *hosttest.Env, h *hosttest.Host) {
		second, third := e.Namespace(), e.Namespace()
		for name, images := range map[string]string{"a": "i j", "b": "j k", "c": "j j", "d": "k k"} {
			first, last, _ := strings.Cut(images, " ")
			e.Apply(e.Key("v1", "Pod", name), fmt.Sprintf(
				`{metadata: {labels: {first: %s}}, spec: {nodeName: %[2]s, containers: [{name: a, image: %[1]s}, {name: b, image: %[2]s}]}}`, first, last))
		}
		for _, ns := range []string{second, third} {
			e.Apply(abi.Key{APIVersion: "v1", Kind: "Pod", Namespace: ns, Name: "in-" + map[string]string{second: "second", third: "third"}[ns]}, pod)
		}
		p := h.Load(watching("p", abi.Watch{
			APIVersion: "v1", Kind: "Pod", Namespaces: []string{second, e.NS}, Indexes: map[string]string{"image": "spec.containers[*].image"},
		}))
		equal(t, "woken", woken(p), "a b c d in-second")
		p.Do(job, func(p *hosttest.Pass) {
			for _, live := range []bool{false, true} {
				pages := func(l abi.List) (names string) {
					l.APIVersion, l.Kind, l.Namespace, l.Live = "v1", "Pod", e.NS, live
					for {
						r := p.Call(abi.Call{List: &l})
						names, l.Continue = names+r.Names(), r.Continue
						if l.Continue == "" {
							return names
						}
						names += "|"
					}
				}
				equal(t, "pages", pages(abi.List{Limit: 3}), "a b c|d")
				equal(t, "labels", pages(abi.List{LabelSelector: "first!=j"}), "a d")
				equal(t, "an index", pages(abi.List{Index: &abi.IndexMatch{Name: "image", Value: "j"}}), "a b c")
				equal(t, "one name", pages(abi.List{FieldSelector: "metadata.name=b"}), "b")
				equal(t, "live reads", h.Metric("davit_live_reads_total") > 0, live)
				if live {
					equal(t, "a field", pages(abi.List{FieldSelector: "spec.nodeName=k"}), "b d")
				}
			}
			equal(t, "beyond the watch", p.List(abi.Key{APIVersion: "v1", Kind: "Pod", Namespace: third}, "").Names(), "in-third")
		})
	})
}

func TestAResyncReconcilesEveryKeyAgain(t *testing.T) {
	e, h := fresh(t)
	e.Apply(e.ConfigMap("a"), "")
	p := h.Load(hosttest.Script{Controllers: []abi.Controller{{Name: "c", ResyncMillis: 1000}}, Watches: []abi.Watch{configMaps(abi.Watch{})}})
	for range 2 {
		p.Await("a", func(r abi.Request) bool { return r.Causes[0].Type == abi.CauseResync })
		p.Forget()
	}
}

func TestAKeyIsNotAnsweredFromAStoreBehindTheOneThatWokeIt(t *testing.T) {
	e, h := fresh(t)
	key := e.ConfigMap("a")
	e.Apply(key, `{data: {v: old}}`)
	h.Load(watching("other", configMaps(abi.Watch{Wake: wakes(abi.WakeNone)})))
	h.Idle()
	h.Proxy.Hold("configmaps")
	e.Apply(key, `{data: {v: new}}`)
	p := h.Load(watching("p", configMaps(abi.Watch{MetadataOnly: true})))
	equal(t, "the request's object", gjson.GetBytes(p.Await("a").Object, "data.v").Str, "new")
}
