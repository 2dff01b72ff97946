package watch

import (
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/api/fieldpath"
	"github.com/davit-run/davit/host/internal/api/kube"
	"github.com/davit-run/davit/host/internal/api/object"
	"github.com/davit-run/davit/host/internal/cache/store"
	"github.com/davit-run/davit/host/internal/reconcile/queue"
)

// binding is a watch whose kind has been found and whose stores are attached. It turns changes into keys.
type binding struct {
	table *Table
	spec  *Spec
	as    kube.Account
	// resource is the watched kind, and target that of the keys, where the spec names one.
	resource, target *kube.Resource
	readers          *readers
	feeds            []*feed
}

func (b *binding) user() user { return user{b.table, b.spec.Controller} }

func (b *binding) attach() {
	ids := b.spec.storeIDs()
	for i, filter := range b.spec.filters() {
		scope := kube.Scope{As: b.as, Resource: b.resource, Filter: filter, MetadataOnly: b.spec.MetadataOnly}
		b.feeds = append(b.feeds, b.table.hub.join(b, scope, ids[i]))
	}
}

func (b *binding) detach() {
	if b == nil {
		return
	}
	for _, f := range b.feeds {
		f.leave(b)
	}
}

// state is that of the store that is furthest from synced.
func (b *binding) state() (state abi.WatchState, current bool) {
	r := b.feeds[0].resource
	r.mu.Lock()
	defer r.mu.Unlock()
	state, current = abi.WatchState{State: abi.StateSynced}, true
	for _, f := range b.feeds {
		if s := f.state(); s.State != abi.StateSynced && state.State != abi.StateWaiting {
			state = s
		}
		current = current && f.current()
	}
	return state, current
}

func (b *binding) deliver(c *store.Change) {
	sink := b.table.sink
	if b.spec.Echoes && c.Only != nil || !sink.Listening() {
		return
	}
	cause := abi.Cause{Type: abi.CauseUpdated, Watch: b.spec.Name}
	var end *queue.End
	var buffer [4]abi.Key
	keys := buffer[:0]
	if c.Old != nil {
		keys, cause.Key = b.appendKeys(keys, c.Old), c.Old.Key()
	}
	if c.New != nil {
		keys, cause.Key = b.appendKeys(keys, c.New), c.New.Key()
	}
	switch {
	case c.Old == nil:
		cause.Type = abi.CauseCreated
	case c.New == nil:
		cause.Type = abi.CauseDeleted
		if b.spec.Wake.Mode == abi.WakeSelf {
			end = &queue.End{Object: c.Old, Missed: c.Missed, Selective: b.spec.filter.Selective()}
		}
	}
	skipped := false
	for _, key := range distinct(keys) {
		wake, echo := c.Wakes(store.Author{Plugin: b.table.plugin, Controller: b.spec.Controller, Key: key})
		if wake || b.spec.Echoes {
			sink.Wake(queue.ID{Controller: b.spec.Controller, Key: key}, cause, end)
		}
		skipped = skipped || echo && !b.spec.Echoes
	}
	if skipped {
		sink.Skipped(b.spec.Controller)
	}
}

// distinct drops repeats, since a key that is woken twice for one change may run twice.
func distinct(keys []abi.Key) []abi.Key {
	if len(keys) <= 2 {
		return slices.Compact(keys)
	}
	seen := make(map[abi.Key]bool, len(keys))
	return slices.DeleteFunc(keys, func(key abi.Key) bool {
		repeat := seen[key]
		seen[key] = true
		return repeat
	})
}

// appendKeys appends the keys that one state of an object wakes.
func (b *binding) appendKeys(keys []abi.Key, o *object.Object) []abi.Key {
	switch wake := &b.spec.Wake; wake.Mode {
	case abi.WakeSelf:
		return append(keys, o.Key())
	case abi.WakeKey:
		return append(keys, *wake.Key)
	case abi.WakeReaders:
		return b.readers.appendKeys(keys, o)
	case abi.WakeOwner:
		o.Meta("ownerReferences").ForEach(func(_, ref gjson.Result) bool {
			if ref.Get("kind").Str == wake.Kind && kube.GroupOf(ref.Get("apiVersion").Str) == b.target.Group &&
				(wake.AnyOwner || ref.Get("controller").Bool()) {
				keys = b.appendTarget(keys, o.Name.Namespace, ref.Get("name").Str)
			}
			return true
		})
	case abi.WakeLabel, abi.WakeAnnotation:
		value := fieldpath.Member(o.Meta(string(wake.Mode)+"s"), wake.From).Str
		namespace, name, qualified := strings.Cut(value, "/")
		if !qualified {
			if name, namespace = value, wake.Namespace; namespace == "" {
				namespace = o.Name.Namespace
			}
		}
		return b.appendTarget(keys, namespace, name)
	}
	return keys
}

// appendTarget appends a key taken from an object's text, unless no object could have it.
func (b *binding) appendTarget(keys []abi.Key, namespace, name string) []abi.Key {
	key := abi.Key{APIVersion: b.spec.Wake.APIVersion, Kind: b.spec.Wake.Kind, Namespace: namespace, Name: name}
	if b.target != nil && !b.target.Namespaced {
		key.Namespace = ""
	}
	if name == "" || b.target != nil && b.target.CheckName(object.Name{Namespace: key.Namespace, Name: name}, true) != nil ||
		b.target == nil && CheckKey(key) != nil {
		return keys
	}
	return append(keys, key)
}

// keys returns every key that the watch covers now, some more than once.
func (b *binding) keys() []abi.Key {
	var keys []abi.Key
	switch b.spec.Wake.Mode {
	case abi.WakeNone:
		return nil
	case abi.WakeKey:
		return []abi.Key{*b.spec.Wake.Key}
	case abi.WakeReaders:
		return b.readers.all()
	}
	for _, f := range b.feeds {
		if b.spec.Wake.Mode == abi.WakeSelf && f.Filter.Name != "" && (f.Filter.Namespace != "") == b.resource.Namespaced {
			// One named object is reconciled even if it is absent.
			keys = append(keys, abi.Key{APIVersion: b.spec.APIVersion, Kind: b.spec.Kind, Namespace: f.Filter.Namespace, Name: f.Filter.Name})
			continue
		}
		f.resource.mu.Lock()
		objects := f.store.Snapshot()
		f.resource.mu.Unlock()
		keys = slices.Grow(keys, len(objects))
		for _, o := range objects {
			keys = b.appendKeys(keys, o)
		}
	}
	return keys
}

// objects returns the objects of the stores that heir, which may be nil, does not share. It takes the
// resource's lock in any case, so no event is half delivered when it returns.
func (b *binding) objects(heir *binding) (all []*object.Object) {
	r := b.feeds[0].resource
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, f := range b.feeds {
		if heir == nil || !slices.Contains(heir.feeds, f) {
			all = append(all, f.store.Snapshot()...)
		}
	}
	return all
}

// mourn reports the end of each object that the stores should have and do not.
func (b *binding) mourn(objects []*object.Object) {
	r := b.feeds[0].resource
	for _, o := range objects {
		r.mu.Lock()
		if slices.ContainsFunc(b.feeds, func(f *feed) bool { return f.store.Outlived(o) }) {
			b.deliver(&store.Change{Old: o, Missed: true})
		}
		r.mu.Unlock()
	}
}

// mayHold reports whether an object is not known to be outside the watch's stores.
func (b *binding) mayHold(n object.Name) bool {
	return slices.ContainsFunc(b.feeds, func(f *feed) bool {
		f.resource.mu.Lock()
		defer f.resource.mu.Unlock()
		o, sure := f.store.Get(n)
		return f.Filter.Holds(n) && (o != nil || !sure)
	})
}
