package watch

import (
	"fmt"
	"testing"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/api/kube"
	"github.com/davit-run/davit/host/internal/api/object"
	"github.com/davit-run/davit/host/internal/cache/store"
	"github.com/davit-run/davit/host/internal/reconcile/queue"
)

// countingSink counts woken keys.
type countingSink struct{ woken int }

func (s *countingSink) Wake(queue.ID, abi.Cause, *queue.End) { s.woken++ }
func (*countingSink) Listening() bool                        { return true }
func (*countingSink) Skipped(string)                         {}
func (*countingSink) ReadLive(string)                        {}
func (*countingSink) Changed()                               {}

var things = &kube.Resource{Type: &object.Type{APIVersion: "v1", Kind: "Thing"}, Plural: "things", Namespaced: true}

func thing(i, version int) *object.Object {
	o, _ := object.Parse(fmt.Sprintf(`{"metadata":{"name":"o%d","namespace":"n","uid":"u%[1]d","resourceVersion":"%d","labels":{"app":"a%[1]d"}},"spec":{"v":%[2]d}}`,
		i, version), things.Type, false)
	return o
}

// bench is a feed with no API server behind it.
type bench struct {
	*testing.B
	*feed
	table *Table
}

// watch adds a watch as Table.Open does: one binding for all specs that differ only in name.
func (b bench) watch(w abi.Watch) *binding {
	w.APIVersion, w.Kind, w.Controller = "v1", "Thing", "c"
	spec, err := NewSpec(w)
	if err != nil {
		b.Fatal(err)
	}
	if b.table.Has(spec) {
		return nil
	}
	b.table.watches[spec.id] = &Watch{Spec: spec}
	bound := &binding{table: b.table, spec: spec, resource: things, readers: newReaders()}
	b.add(bound)
	return bound
}

// BenchmarkEvent measures an update that wakes one key, among n of something that it should not depend on.
func BenchmarkEvent(b *testing.B) {
	readers := func(question func(i int) store.Query) func(bench, int) {
		return func(b bench, n int) {
			r := b.watch(abi.Watch{Name: "w", Wake: abi.Wake{Mode: abi.WakeReaders}}).readers
			for i := range n {
				r.record(abi.Key{Name: fmt.Sprint(i)}, 1, question(i))
			}
		}
	}
	for _, c := range []struct {
		name  string
		setUp func(bench, int)
	}{
		{"objects", func(b bench, n int) {
			b.watch(abi.Watch{Name: "w", Indexes: map[string]string{"app": "metadata.labels.app"}})
			for i := range n {
				b.store.Observe(store.Event{Object: thing(i, 2)})
			}
		}},
		{"equal-watches", func(b bench, n int) {
			for i := range n {
				b.watch(abi.Watch{Name: fmt.Sprint(i)})
			}
		}},
		{"filtered-watches", func(b bench, n int) {
			b.watch(abi.Watch{Name: "w"})
			for i := range n {
				b.watch(abi.Watch{Name: "w", Changes: []string{"status"}, Wake: abi.Wake{Mode: abi.WakeKey, Key: &abi.Key{Name: fmt.Sprint(i)}}})
			}
		}},
		{"readers-get", readers(func(i int) store.Query { return About(object.Name{Namespace: "n", Name: fmt.Sprint("o", i)}) })},
		{"readers-list", readers(func(i int) store.Query {
			f, _ := object.NewFilter("n", "", fmt.Sprint("app=a", i), "")
			return store.Query{Filter: f}
		})},
	} {
		for _, n := range []int{1000, 10_000} {
			b.Run(fmt.Sprint(c.name, "/", n), func(b *testing.B) { benchmarkEvent(b, n, c.setUp) })
		}
	}
}

func benchmarkEvent(b *testing.B, n int, setUp func(bench, int)) {
	sink := &countingSink{}
	f := &feed{resource: &resource{}, groups: map[string]*group{}, users: map[user]*usage{}}
	f.store = f.resource.set.Add(store.Scope{Type: things.Type}, f.emit)
	f.store.Replace(f.store.BeginList(), "1", []*object.Object{thing(0, 1)})
	setUp(bench{b, f, new(Hub).NewTable("p", Rights{}, 1, sink)}, n)
	states := [2]*object.Object{thing(0, 3), thing(0, 3)}
	sink.woken = 0
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		f.observe(kube.Event{Object: states[i%2]})
	}
	if sink.woken != b.N {
		b.Fatalf("%d events woke %d keys", b.N, sink.woken)
	}
}
