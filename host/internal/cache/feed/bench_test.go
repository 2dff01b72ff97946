package feed

import (
	"fmt"
	"testing"

	"github.com/davit-run/davit/host/internal/api/fieldpath"
	"github.com/davit-run/davit/host/internal/api/kube"
	"github.com/davit-run/davit/host/internal/api/object"
	"github.com/davit-run/davit/host/internal/cache/store"
	"github.com/davit-run/davit/host/internal/memory"
)

var things = &object.Type{APIVersion: "v1", Kind: "Thing"}

func thing(i, version int) *object.Object {
	o, _ := object.Parse(fmt.Sprintf(`{"metadata":{"name":"o%d","namespace":"n","uid":"u%[1]d","resourceVersion":"%d","labels":{"app":"a%[1]d"}},"spec":{"v":%[2]d}}`,
		i, version), things, false)
	return o
}

// BenchmarkEvent measures an update that one subscription takes, among n of something that it should not depend on.
func BenchmarkEvent(b *testing.B) {
	paths, _ := fieldpath.ParseAll([]string{"metadata.labels.app", "status"})
	for name, add := range map[string]func(f *feed, i int){
		"objects": func(f *feed, i int) { f.store.Observe(store.Event{Object: thing(i, 2)}) },
		"filtered-watches": func(f *feed, _ int) {
			f.add(&Subscription{group: "status", Subscriber: Subscriber{Changes: paths[1:], Deliver: func(*store.Change) { b.Error("the filter let it pass") }}})
		},
	} {
		for _, n := range []int{1000, 10_000} {
			b.Run(fmt.Sprint(name, "/", n), func(b *testing.B) {
				f := &feed{resource: &resource{}, groups: map[string]subscriptions{}, users: map[User]*usage{}, charges: newCharges(memory.New(0, nil))}
				f.store = f.resource.set.Add(store.Scope{Type: things}, f.emit)
				f.store.Replace(f.store.BeginList(), "1", []*object.Object{thing(0, 1)})
				for i := range n {
					add(f, i)
				}
				delivered := 0
				f.add(&Subscription{Subscriber: Subscriber{Indexes: map[string]fieldpath.Path{"app": paths[0]}, Deliver: func(*store.Change) { delivered++ }}})
				states := [2]*object.Object{thing(0, 3), thing(0, 3)}
				for i := 0; b.Loop(); i++ {
					f.observe(kube.Event{Object: states[i%2]})
				}
				if delivered != b.N {
					b.Fatalf("%d events made %d changes", b.N, delivered)
				}
			})
		}
	}
}
