package watch

import (
	"context"
	"slices"
	"strings"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/kube"
	"github.com/davit-run/davit/host/internal/object"
	"github.com/davit-run/davit/host/internal/queue"
	"github.com/davit-run/davit/host/internal/store"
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
	return f.As == rd.Table.rights.Load().As && f.Resource.APIVersion == res.APIVersion && f.failure == nil && !(needBody && f.MetadataOnly)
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

// Paging is the part of a list that a plugin asks for.
type Paging struct {
	Limit    int64
	Continue string
	Live     bool
}

// A token that continues a list says who cut the page: the host, after a name, or the API server.
const (
	afterName   = "name:"
	serverToken = "server:"
)

// List returns the objects that match in order of name, and the token that continues the list, if any.
// fits is told the objects of a live list as they come, so that it can end one that grows too large.
func (rd Reader) List(ctx context.Context, res *kube.Resource, q store.Query, needBody bool, p Paging, fits func([]*object.Object) error) ([]*object.Object, string, error) {
	after, byName := strings.CutPrefix(p.Continue, afterName)
	token, byServer := strings.CutPrefix(p.Continue, serverToken)
	if p.Limit < 0 || p.Continue != "" && !byName && !byServer {
		return nil, "", kube.Errorf(abi.CodeInvalid, "limit must not be negative, and continue must come from an earlier list")
	}
	var last object.Name
	if byName {
		last.Namespace, last.Name, _ = strings.Cut(after, "/")
		token = ""
	}
	keep := func(o *object.Object) bool { return !byName || o.Name.Compare(last) > 0 }
	if !p.Live && !byServer {
		if items, ok := rd.cachedList(res, q, needBody); ok {
			items, next := cut(slices.DeleteFunc(items, func(o *object.Object) bool { return !keep(o) }), p.Limit)
			return items, next, nil
		}
	}
	scope := kube.Scope{As: rd.Table.Rights().As, Resource: res, Filter: q.Filter, MetadataOnly: !needBody && !q.NeedBody()}
	size := int64(kube.PageSize)
	if p.Limit > 0 && !byName {
		size = p.Limit
	}
	var items []*object.Object
	for share := rd.beginLive(res); ; {
		page, err := rd.Table.hub.Client.Page(ctx, scope, size, token)
		if err != nil {
			return nil, "", err
		}
		found := slices.DeleteFunc(page.Items, func(o *object.Object) bool { return !keep(o) || !q.HasValue(o) })
		share(found...)
		items, token = append(items, found...), page.Continue
		if p.Limit > 0 && !byName && token != "" {
			items, _ = cut(items, 0)
			return items, serverToken + token, nil
		}
		if byName && p.Limit > 0 {
			// The server's order is not quite ours, so every page is needed, but only the first names in them.
			items, _ = cut(items, p.Limit+1)
		} else if err := fits(found); err != nil {
			return nil, "", err
		}
		if token == "" {
			items, next := cut(items, p.Limit)
			return items, next, nil
		}
	}
}

func cut(items []*object.Object, limit int64) (page []*object.Object, next string) {
	slices.SortFunc(items, func(a, b *object.Object) int { return a.Name.Compare(b.Name) })
	if limit <= 0 || int64(len(items)) <= limit {
		return items, ""
	}
	last := items[limit-1].Name
	return items[:limit], afterName + last.Namespace + "/" + last.Name
}

func (rd Reader) cachedList(res *kube.Resource, q store.Query, needBody bool) ([]*object.Object, bool) {
	r := rd.Table.hub.resource(res)
	r.mu.Lock()
	defer r.mu.Unlock()
	for s := range r.set.Holding(object.Name{Namespace: q.Namespace, Name: q.Name}) {
		if f := r.feedOf[s]; rd.usable(f, res, needBody) {
			if items, sure := s.List(q); sure && !rd.behind(f, q, items) {
				return items, true
			}
		}
	}
	return nil, false
}
