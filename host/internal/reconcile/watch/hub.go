// Package watch runs the API watches behind stores, shares them among plugins, answers reads from
// them, and turns their changes into woken keys.
//
// A Hub has one resource for each kind in use, whose lock guards all of that kind's stores. Each store
// is filled by a feed. A Table holds the watches of one version of one plugin.
//
// Locks are taken in the order Table, Watch, Hub, resource, readers. None is held across I/O. A Table's
// Sink is called with a resource's lock held, so it may not block or call this package.
package watch

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/davit-run/davit/host/internal/api/kube"
	"github.com/davit-run/davit/host/internal/api/object"
	"github.com/davit-run/davit/host/internal/cache/store"
	"github.com/davit-run/davit/host/internal/observe/status"
)

// Options configures a Hub.
type Options struct {
	Client *kube.Client
	Log    *slog.Logger
	// Timeout is how long one watch request lasts. One that is silent half as long again is given up.
	Timeout time.Duration
	// Streaming asks for lists as the first events of a watch, where the API server can do that.
	Streaming bool
	// Listed is called after each whole list.
	Listed func(resource string)
}

// Hub is safe for concurrent use.
type Hub struct {
	Options
	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup

	mu        sync.Mutex
	resources map[resourceID]*resource
}

type resourceID struct {
	group, plural string
	namespaced    bool
}

type resource struct {
	mu     sync.Mutex
	set    store.Set
	feeds  map[feedID]*feed
	feedOf map[*store.Store]*feed
}

type feedID struct {
	as    kube.Account
	scope string
}

// NewHub returns a hub with no watches.
func NewHub(o Options) *Hub {
	h := &Hub{Options: o, resources: map[resourceID]*resource{}}
	h.ctx, h.stop = context.WithCancel(context.Background())
	return h
}

// Close ends every goroutine and waits for it.
func (h *Hub) Close() {
	h.stop()
	h.running.Wait()
}

func (h *Hub) resource(r *kube.Resource) *resource {
	h.mu.Lock()
	defer h.mu.Unlock()
	id := resourceID{r.Group, r.Plural, r.Namespaced}
	if h.resources[id] == nil {
		h.resources[id] = &resource{feeds: map[feedID]*feed{}, feedOf: map[*store.Store]*feed{}}
	}
	return h.resources[id]
}

// eachFeed calls visit with the feed's resource locked.
func (h *Hub) eachFeed(visit func(*feed)) {
	h.mu.Lock()
	resources := slices.Collect(maps.Values(h.resources))
	h.mu.Unlock()
	for _, r := range resources {
		r.mu.Lock()
		for _, f := range r.feeds {
			visit(f)
		}
		r.mu.Unlock()
	}
}

// Refresh makes every store prove that it holds all that has happened until now. Until it has, it answers
// no read, and its watches are not Current. Stores of the resources in except are left alone.
func (h *Hub) Refresh(except ...string) {
	h.eachFeed(func(f *feed) {
		if !slices.Contains(except, f.Resource.Plural) {
			f.store.Doubt()
			f.stale = true
			f.wantList()
		}
	})
}

// Refreshed reports whether every store that can has answered Refresh.
func (h *Hub) Refreshed() bool {
	done := true
	h.eachFeed(func(f *feed) { done = done && (f.current() || f.failure != nil) })
	return done
}

// Stores describes every store.
func (h *Hub) Stores() []status.Store {
	var all []status.Store
	h.eachFeed(func(f *feed) { all = append(all, f.status()) })
	slices.SortFunc(all, func(a, b status.Store) int {
		return cmp.Or(
			strings.Compare(a.Resource, b.Resource), strings.Compare(a.APIVersion, b.APIVersion), strings.Compare(a.Namespace, b.Namespace),
			strings.Compare(a.LabelSelector, b.LabelSelector), strings.Compare(a.FieldSelector, b.FieldSelector), slices.Compare(a.Users, b.Users))
	})
	return all
}

// Flight is a write that the stores of its resource know to be under way.
type Flight struct {
	resource *resource
	write    *store.Write
}

// Begin must be called before a write is sent, and Finish before its result is used.
func (h *Hub) Begin(res *kube.Resource, author store.Author, name object.Name, generateName string) Flight {
	r := h.resource(res)
	r.mu.Lock()
	defer r.mu.Unlock()
	return Flight{r, r.set.Begin(author, name, generateName)}
}

// Watched reports whether any store could hold an object of that name.
func (f Flight) Watched(name object.Name) bool {
	f.resource.mu.Lock()
	defer f.resource.mu.Unlock()
	for range f.resource.set.Holding(name) {
		return true
	}
	return false
}

// Finish tells the stores what the write did.
func (f Flight) Finish(name object.Name, out store.Outcome) {
	r := f.resource
	r.mu.Lock()
	defer r.mu.Unlock()
	r.set.Finish(f.write, out)
	r.tend(name)
}

// tend has the stores that hold a name look after any record that was just made.
func (r *resource) tend(name object.Name) {
	for s := range r.set.Holding(name) {
		if s.Rewound() {
			for _, f := range r.feeds {
				f.wantList()
			}
			return
		}
		if !s.Settled() {
			signal(r.feedOf[s].unsettled)
		}
	}
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// pause waits for a time, and reports whether ctx is still live.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
