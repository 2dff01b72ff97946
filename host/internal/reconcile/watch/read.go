package watch

import (
	"context"
	"strings"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/api/kube"
	"github.com/davit-run/davit/host/internal/api/object"
	"github.com/davit-run/davit/host/internal/cache/store"
	"github.com/davit-run/davit/host/internal/reconcile/queue"
)

// Reader makes the reads of one reconcile. The caller has checked that they are permitted.
// A read never starts a watch.
type Reader struct {
	Table *Table
	ID    queue.ID
	// Pass numbers the reconcile, for Table.KeepReads.
	Pass uint64
}

func (rd Reader) user() user { return user{rd.Table, rd.ID.Controller} }

// Record notes a question, so that a readers watch wakes the key when the answer changes. It reports
// whether there is such a watch. Call it before the read.
func (rd Reader) Record(res *kube.Resource, q store.Query) bool {
	t := rd.Table
	t.mu.RLock()
	defer t.mu.RUnlock()
	r := t.readers[readersID{rd.ID.Controller, res.Group, res.Kind}]
	if r != nil {
		r.record(rd.ID.Key, rd.Pass, q)
	}
	return r != nil
}

// About returns the question of a get.
func About(n object.Name) store.Query {
	return store.Query{Filter: object.Filter{Namespace: n.Namespace, Name: n.Name}}
}

// NotFound returns the error that the API server gives for an absent object.
func NotFound(res *kube.Resource, n object.Name) error {
	what := strings.TrimSuffix(res.Plural+"."+res.Group, ".")
	return &abi.Error{Code: abi.CodeNotFound, Status: 404, Reason: "NotFound", Message: what + ` "` + n.Name + `" not found`}
}

// usable reports whether a store may answer the plugin at all.
func (rd Reader) usable(f *feed, res *kube.Resource, needBody bool) bool {
	return f.As == rd.Table.rights.Load().As && f.Resource.APIVersion == res.APIVersion && f.failure == nil && (!needBody || !f.MetadataOnly)
}

// behind reports whether a store's answer may lack a change that another one has woken the controller for.
func (rd Reader) behind(f *feed, q store.Query, answer []*object.Object) bool {
	r, who := f.resource, rd.user()
	ahead := func(other *feed) bool {
		u := other.users[who]
		return u != nil && u.waking > 0 && f.store.Behind(other.store, q, answer)
	}
	if q.Name != "" && (q.Namespace != "") == f.Resource.Namespaced {
		for s := range r.set.Holding(object.Name{Namespace: q.Namespace, Name: q.Name}) {
			if ahead(r.feedOf[s]) {
				return true
			}
		}
		return false
	}
	for _, other := range r.feeds {
		if ahead(other) {
			return true
		}
	}
	return false
}

// Cached returns what a store knows of an object: its state, or nil if there is none.
func (rd Reader) Cached(res *kube.Resource, n object.Name, needBody bool) (o *object.Object, known bool) {
	r := rd.Table.hub.resource(res)
	r.mu.Lock()
	defer r.mu.Unlock()
	return rd.cached(r, res, n, needBody)
}

func (rd Reader) cached(r *resource, res *kube.Resource, n object.Name, needBody bool) (*object.Object, bool) {
	for s := range r.set.Holding(n) {
		f := r.feedOf[s]
		o, sure := s.Get(n)
		// Absence has no body, and is known only to a store that no object can leave.
		if !sure || !rd.usable(f, res, needBody && o != nil) || o == nil && f.Filter.Selective() {
			continue
		}
		var answer []*object.Object
		if o != nil {
			answer = []*object.Object{o}
		}
		if !rd.behind(f, About(n), answer) {
			return o, true
		}
	}
	return nil, false
}

// Get returns an object from a store if one covers it, and otherwise from the API server.
func (rd Reader) Get(ctx context.Context, res *kube.Resource, n object.Name, needBody bool) (*object.Object, error) {
	switch o, known := rd.Cached(res, n, needBody); {
	case !known:
		return rd.Live(ctx, res, n, "")
	case o == nil:
		return nil, NotFound(res, n)
	default:
		return o, nil
	}
}

// Live returns an object or a subresource from the API server.
func (rd Reader) Live(ctx context.Context, res *kube.Resource, n object.Name, subresource string) (*object.Object, error) {
	share := rd.beginLive(res)
	o, err := rd.Table.hub.Client.Get(ctx, rd.Table.Rights().As, res, n, subresource)
	if err == nil && o.Type == res.Type {
		share(o)
	}
	return o, err
}

// beginLive counts a read from the API server, and returns the function that shows the stores its result.
func (rd Reader) beginLive(res *kube.Resource) func(...*object.Object) {
	rd.Table.sink.ReadLive(rd.ID.Controller)
	r := rd.Table.hub.resource(res)
	r.mu.Lock()
	defer r.mu.Unlock()
	start := r.set.Now()
	return func(objects ...*object.Object) {
		r.mu.Lock()
		defer r.mu.Unlock()
		for _, o := range objects {
			r.set.Saw(start, o)
			r.tend(o.Name)
		}
	}
}
