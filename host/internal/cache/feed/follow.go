package feed

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	k8swatch "k8s.io/apimachinery/pkg/watch"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/api/backoff"
	"github.com/davit-run/davit/host/internal/api/kube"
	"github.com/davit-run/davit/host/internal/api/object"
	"github.com/davit-run/davit/host/internal/cache/store"
)

const (
	// listTimeout bounds a whole list, and streamSilence a pause within a streaming one.
	listTimeout   = 5 * time.Minute
	streamSilence = 10 * time.Second
	// healthy is how long a watch must have lasted for the next one to start without delay.
	healthy = time.Second
)

// step is a state of the loop that fills a store.
type step int

const (
	stepStream step = iota // list through a watch, and go on with it
	stepList               // list page by page
	stepWatch              // watch from where the store stands
	stepProbe              // check that the API server is not behind the store, then watch
)

// Retry spaces the attempts of whatever keeps a watch from starting.
var Retry = backoff.Schedule{First: 100 * time.Millisecond, Longest: 5 * time.Second}

// follow keeps the store in step with the API server until ctx ends.
func (f *feed) follow(ctx context.Context) {
	next, failures := f.firstStep(), 0
	for ctx.Err() == nil {
		ran, start := next, time.Now()
		attempt, relist := f.beginAttempt(ctx)
		if relist {
			ran = stepList // plain, because a watch is what has just let the store down
		}
		var err error
		next, err = f.run(attempt, ran)
		interrupted := attempt.Err() != nil
		f.update(func() { f.interrupt() })
		switch {
		case interrupted:
			continue
		case kube.Expired(err):
			next = f.firstStep()
		case err != nil:
			f.fail(err)
			if kube.Is(err, abi.CodeKindNotServed) {
				next = f.firstStep()
				// If the kind is now served as another resource, its watches hear of that, and move.
				_, _ = f.hub.opts.Client.Resolve(ctx, *f.Resource.Type, "")
			}
		case ran == stepList || ran == stepProbe || next == stepList:
			continue
		}
		failures++
		if time.Since(start) >= healthy && !kube.Is(err, abi.CodeUnavailable) {
			failures = 0
		} else {
			backoff.Sleep(ctx, Retry.After(failures))
		}
	}
}

func (f *feed) firstStep() step {
	if f.hub.opts.Streaming {
		return stepStream
	}
	return stepList
}

func (f *feed) beginAttempt(ctx context.Context) (_ context.Context, relist bool) {
	f.resource.mu.Lock()
	defer f.resource.mu.Unlock()
	ctx, f.interrupt = context.WithCancel(ctx)
	return ctx, f.relist || f.store.Rewound()
}

func (f *feed) run(ctx context.Context, s step) (step, error) {
	switch s {
	case stepStream:
		return f.stream(ctx)
	case stepList:
		return f.list(ctx)
	case stepProbe:
		return f.probe(ctx)
	}
	return f.watch(ctx)
}

func (f *feed) beginList() (l store.Listing) {
	f.update(func() { l, f.relist, f.listing = f.store.BeginList(), false, true })
	return l
}

func (f *feed) endList() { f.update(func() { f.listing = false }) }

func (f *feed) replace(l store.Listing, version object.Version, items []*object.Object) {
	f.update(func() {
		f.store.Replace(l, version, items)
		f.listing = false
		if f.store.Doubted() {
			signal(f.urgent)
		}
	})
	f.hub.opts.Listed(f.Resource.Plural)
}

func (f *feed) list(ctx context.Context) (step, error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	l := f.beginList()
	defer f.endList()
	page, err := f.hub.opts.Client.List(ctx, f.Scope)
	if err != nil {
		return stepList, err
	}
	f.replace(l, page.Version, page.Items)
	return stepWatch, nil
}

// stream falls back to a plain list if the API server refuses or stalls.
func (f *feed) stream(ctx context.Context) (step, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	deadline := time.AfterFunc(streamSilence, cancel)
	defer deadline.Stop()
	l, opened := f.beginList(), time.Now()
	defer f.endList()
	events, err := f.hub.opts.Client.Watch(ctx, f.Scope, "", f.hub.opts.Timeout)
	if err != nil {
		if status := kube.AsError(err).Status; ctx.Err() == nil && (status == 0 || status == http.StatusForbidden || status == http.StatusNotFound) {
			return stepStream, err
		}
		return stepList, nil
	}
	defer events.Close()
	var items []*object.Object
	for {
		e, err := events.Next()
		switch {
		case err != nil || e.Type != k8swatch.Added && e.Type != k8swatch.Bookmark:
			return stepList, nil //nolint:nilerr // The plain list reports the error, if it lasts.
		case e.EndsInitialEvents():
			deadline.Reset(f.patience() - time.Since(opened))
			f.replace(l, e.Object.Version, items)
			return f.consume(ctx, events)
		case e.Type == k8swatch.Added:
			items = append(items, e.Object)
			deadline.Reset(streamSilence)
		}
	}
}

// patience is how long the host waits for the API server to end a watch, as it was asked to.
func (f *feed) patience() time.Duration { return f.hub.opts.Timeout * 3 / 2 }

func (f *feed) watch(ctx context.Context) (step, error) {
	ctx, cancel := context.WithTimeout(ctx, f.patience())
	defer cancel()
	var from object.Version
	f.update(func() { from = f.store.Resume() })
	if from == "" {
		return stepList, kube.Errorf(abi.CodeKindNotServed, "%s have no resourceVersion, so they cannot be watched", f.Resource.Plural)
	}
	events, err := f.hub.opts.Client.Watch(ctx, f.Scope, from, f.hub.opts.Timeout)
	if err != nil {
		return stepProbe, err
	}
	defer events.Close()
	return f.consume(ctx, events)
}

func (f *feed) consume(ctx context.Context, events *kube.Stream) (step, error) {
	f.update(func() { f.failure = nil })
	for {
		e, err := events.Next()
		switch {
		case err == nil:
		case errors.Is(err, io.EOF) || ctx.Err() != nil || kube.AsError(err).Status == 0:
			return stepProbe, nil // a closed or cut connection is no failure until reconnecting fails
		default:
			return stepProbe, err
		}
		if !f.observe(e) {
			return stepList, nil
		}
	}
}

func (f *feed) observe(e kube.Event) (inOrder bool) {
	f.resource.mu.Lock()
	defer f.resource.mu.Unlock()
	if e.Type == k8swatch.Bookmark {
		inOrder = f.store.Bookmark(e.Object.Version)
	} else {
		inOrder = f.store.Observe(store.Event{Object: e.Object, Deleted: e.Type == k8swatch.Deleted})
	}
	if !inOrder {
		f.resource.scheduleSweep(object.Name{Namespace: f.Filter.Namespace, Name: f.Filter.Name})
	}
	return inOrder
}

// probe guards against an API server whose etcd was restored: a watch from a version that it has not
// reached would stay silent, and then skip whatever happened up to that version.
func (f *feed) probe(ctx context.Context) (step, error) {
	ctx, cancel := context.WithTimeout(ctx, f.patience())
	defer cancel()
	var from object.Version
	f.update(func() { from = f.store.Resume() })
	version, err := f.hub.opts.Client.Version(ctx, f.Scope)
	switch {
	case err != nil:
		return stepProbe, err
	case from.After(version):
		return stepList, nil
	}
	return stepWatch, nil
}
