package watch

import (
	"cmp"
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

// route turns the changes of a watch into keys. It never changes, since stores use it under their own lock.
type route struct {
	table *Table
	spec  *Spec
	// target is the resource of the keys, where the spec names their kind.
	target  *kube.Resource
	readers *readers
	// mapping is nil unless the watch needs the guest.
	mapping *mapping
}

func (r route) deliver(c *store.Change) {
	q := r.table.queue.Load()
	switch {
	case q == nil || r.spec.Echoes && c.Only != nil:
	case r.spec.Wake.Mode == abi.WakeMap || r.spec.Filtered && c.Old != nil && c.New != nil && !c.Unfiltered && !beganToEnd(c):
		r.mapping.add(&event{Change: *c, route: r, queue: q})
	default:
		r.wake(q, c)
	}
}

// beganToEnd reports whether an update is the request to delete the object, which no filter may hide.
func beganToEnd(c *store.Change) bool {
	return c.Old.Meta("deletionTimestamp").Raw != c.New.Meta("deletionTimestamp").Raw
}

func (r route) cause(c *store.Change) abi.Cause {
	switch {
	case c.Old == nil:
		return abi.Cause{Type: abi.CauseCreated, Watch: r.spec.Name, Key: c.New.Key()}
	case c.New == nil:
		return abi.Cause{Type: abi.CauseDeleted, Watch: r.spec.Name, Key: c.Old.Key()}
	}
	return abi.Cause{Type: abi.CauseUpdated, Watch: r.spec.Name, Key: c.New.Key()}
}

// wake queues the keys of a change by the watch's mode.
func (r route) wake(q *queue.Queue, c *store.Change) {
	var end *queue.End
	var buffer [4]abi.Key
	keys := buffer[:0]
	if c.Old != nil {
		keys = r.appendKeys(keys, c.Old)
	}
	if c.New != nil {
		keys = r.appendKeys(keys, c.New)
	}
	if c.New == nil && r.spec.Wake.Mode == abi.WakeSelf {
		end = &queue.End{Object: c.Old, Missed: c.Missed, Selective: r.spec.filter.Selective()}
	}
	r.add(q, c, keys, r.cause(c), end)
}

// add queues keys, but not for their own echo.
func (r route) add(q *queue.Queue, c *store.Change, keys []abi.Key, cause abi.Cause, end *queue.End) {
	skipped := false
	for _, key := range distinct(keys) {
		wake, echo := c.Wakes(store.Author{Plugin: r.table.opts.Plugin, Controller: r.spec.Controller, Key: key})
		if wake || r.spec.Echoes {
			q.Add(queue.ID{Controller: r.spec.Controller, Key: key}, cause, end)
		}
		skipped = skipped || echo && !r.spec.Echoes
	}
	if skipped {
		r.table.opts.OnEcho(r.spec.Controller)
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
func (r route) appendKeys(keys []abi.Key, o *object.Object) []abi.Key {
	switch wake := &r.spec.Wake; wake.Mode {
	case abi.WakeSelf:
		return append(keys, o.Key())
	case abi.WakeKey:
		return append(keys, *wake.Key)
	case abi.WakeReaders:
		return r.readers.appendKeys(keys, o)
	case abi.WakeOwner:
		o.Meta("ownerReferences").ForEach(func(_, ref gjson.Result) bool {
			if ref.Get("kind").Str == wake.Kind && kube.GroupOf(ref.Get("apiVersion").Str) == r.target.Group &&
				(wake.AnyOwner || ref.Get("controller").Bool()) {
				keys = r.appendTarget(keys, o.Name.Namespace, ref.Get("name").Str)
			}
			return true
		})
	case abi.WakeLabel, abi.WakeAnnotation:
		value := fieldpath.Member(o.Meta(string(wake.Mode)+"s"), wake.From).Str
		namespace, name, qualified := strings.Cut(value, "/")
		if !qualified {
			namespace, name = cmp.Or(wake.Namespace, o.Name.Namespace), value
		}
		return r.appendTarget(keys, namespace, name)
	}
	return keys
}

// appendTarget appends a key taken from an object's text, unless no object could have it.
func (r route) appendTarget(keys []abi.Key, namespace, name string) []abi.Key {
	key := abi.Key{APIVersion: r.spec.Wake.APIVersion, Kind: r.spec.Wake.Kind, Namespace: namespace, Name: name}
	if r.target != nil && !r.target.Namespaced {
		key.Namespace = ""
	}
	if name == "" || r.target != nil && r.target.CheckName(object.NameOf(key), true) != nil || r.target == nil && CheckKey(key) != nil {
		return keys
	}
	return append(keys, key)
}
