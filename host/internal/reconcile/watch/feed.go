package watch

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/api/fieldpath"
	"github.com/davit-run/davit/host/internal/api/kube"
	"github.com/davit-run/davit/host/internal/api/object"
	"github.com/davit-run/davit/host/internal/cache/store"
	"github.com/davit-run/davit/host/internal/observe/status"
)

// feed is a store with the API watch that fills it and the watches that use it.
type feed struct {
	kube.Scope
	hub      *Hub
	resource *resource
	id       feedID
	stop     context.CancelFunc
	// unsettled says that the store has records, and urgent that it needs a list now.
	unsettled, urgent chan struct{}

	// The rest is guarded by resource.mu.
	store *store.Store
	// groups holds the bindings that wake keys, by their changes, so that each list is compared once.
	groups map[string]*group
	users  map[user]*usage
	// failure is why the store cannot follow the API server now; lastError outlives it.
	failure    *abi.Error
	lastError  string
	lastFailed time.Time
	// stale says that the store has not answered Hub.Refresh.
	stale bool
	// interrupt ends the open watch, and relist then makes the next step a list.
	interrupt context.CancelFunc
	relist    bool
	// listing says that a list is under way.
	listing bool
}

type group struct {
	changes  []fieldpath.Path
	bindings map[*binding]struct{}
}

// user is a controller.
type user struct {
	table      *Table
	controller string
}

// usage is a controller's watches on one store.
type usage struct {
	bindings     map[*binding]struct{}
	waking, self int
}

// join adds a binding to the feed of a scope, which it starts if there is none.
func (h *Hub) join(b *binding, scope kube.Scope, id string) *feed {
	r := h.resource(scope.Resource)
	r.mu.Lock()
	defer r.mu.Unlock()
	f := r.feeds[feedID{scope.As, id}]
	if f == nil {
		// A dictionary outlives the objects that it was made from, so Secrets get none.
		if scope.Resource.Group != "" || scope.Resource.Plural != "secrets" {
			scope.Packer = new(object.Packer)
		}
		f = &feed{
			Scope: scope, hub: h, resource: r, id: feedID{scope.As, id},
			unsettled: make(chan struct{}, 1), urgent: make(chan struct{}, 1),
			groups: map[string]*group{}, users: map[user]*usage{},
		}
		f.store = r.set.Add(store.Scope{Type: scope.Resource.Type, Filter: scope.Filter, MetadataOnly: scope.MetadataOnly}, f.emit)
		r.feeds[f.id], r.feedOf[f.store] = f, f
		f.stop = h.start(f)
	}
	f.add(b)
	return f
}

func (f *feed) add(b *binding) {
	spec := b.spec
	for _, path := range spec.indexes {
		f.store.AddIndex(path)
	}
	u := f.users[b.user()]
	if u == nil {
		u = &usage{bindings: map[*binding]struct{}{}}
		f.users[b.user()] = u
	}
	u.bindings[b] = struct{}{}
	u.count(spec, 1)
	if spec.Wake.Mode != abi.WakeNone {
		if f.groups[spec.changesID()] == nil {
			f.groups[spec.changesID()] = &group{spec.changes, map[*binding]struct{}{}}
		}
		f.groups[spec.changesID()].bindings[b] = struct{}{}
	}
}

func (u *usage) count(spec *Spec, n int) {
	if spec.Wake.Mode != abi.WakeNone {
		u.waking += n
	}
	if spec.Wake.Mode == abi.WakeSelf {
		u.self += n
	}
}

// leave takes a binding off the feed. The last one stops it.
func (f *feed) leave(b *binding) {
	r, spec := f.resource, b.spec
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, path := range spec.indexes {
		f.store.DropIndex(path)
	}
	if g := f.groups[spec.changesID()]; g != nil {
		if delete(g.bindings, b); len(g.bindings) == 0 {
			delete(f.groups, spec.changesID())
		}
	}
	u := f.users[b.user()]
	u.count(spec, -1)
	if delete(u.bindings, b); len(u.bindings) == 0 {
		delete(f.users, b.user())
	}
	if len(f.users) == 0 {
		f.stop()
		r.set.Remove(f.store)
		delete(r.feeds, f.id)
		delete(r.feedOf, f.store)
	}
}

func (f *feed) emit(c store.Change) {
	update := c.Old != nil && c.New != nil && !c.Unfiltered
	for _, g := range f.groups {
		same := update && len(g.changes) > 0 && !object.Differs(c.Old, c.New, g.changes)
		if !same {
			for b := range g.bindings {
				b.deliver(&c)
			}
		}
	}
}

func (f *feed) state() abi.WatchState {
	switch {
	case f.failure != nil:
		return abi.WatchState{State: abi.StateWaiting, Reason: f.failure.Code, Message: f.failure.Message}
	case !f.store.Listed():
		return abi.WatchState{State: abi.StateSyncing}
	}
	return abi.WatchState{State: abi.StateSynced}
}

func (f *feed) current() bool { return f.failure == nil && f.store.Listed() && !f.stale }

// update runs a step under the lock, and tells the users if it changed the feed's state.
func (f *feed) update(step func()) {
	f.resource.mu.Lock()
	defer f.resource.mu.Unlock()
	state, current := f.state(), f.current()
	step()
	f.stale = f.stale && f.store.Doubted()
	if f.state() != state || f.current() != current {
		f.notify()
	}
}

func (f *feed) notify() {
	for u := range f.users {
		u.table.sink.Changed()
	}
}

func (f *feed) fail(err error) {
	failure := kube.AsError(err)
	var repeated bool
	f.update(func() {
		repeated = f.failure != nil && f.failure.Code == failure.Code
		f.failure, f.lastError, f.lastFailed = failure, failure.Message, time.Now()
	})
	if !repeated {
		f.hub.Log.Warn("store is waiting", "resource", f.Resource.Plural, "namespace", f.Filter.Namespace, "reason", failure.Code, "error", failure.Message)
	}
}

// wantList has the store checked against a list without delay.
func (f *feed) wantList() {
	signal(f.urgent)
}

func (f *feed) status() status.Store {
	s := status.Store{
		APIVersion: f.Resource.APIVersion, Resource: f.Resource.Plural, Namespace: f.Filter.Namespace,
		LabelSelector: f.Filter.LabelSelector(), FieldSelector: f.Filter.FieldSelector(), MetadataOnly: f.MetadataOnly,
		ServiceAccount: strings.Replace(string(f.As), ":", "/", 1),
		State:          f.state().State, LastError: f.lastError, LastFailed: f.lastFailed,
	}
	s.Objects, s.Bytes, s.Unconfirmed = f.store.Stats()
	users := map[string]bool{}
	for who, u := range f.users {
		for b := range u.bindings {
			users[who.table.plugin+"/"+who.controller+"/"+b.spec.Name] = true
		}
	}
	s.Users = slices.Sorted(maps.Keys(users))
	return s
}
