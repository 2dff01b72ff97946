package runner

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/api/kube"
	"github.com/davit-run/davit/host/internal/reconcile/queue"
	"github.com/davit-run/davit/host/internal/reconcile/watch"
)

// requestGrace is how long a write that is under way may take to be answered once its reconcile was interrupted.
const requestGrace = 10 * time.Second

var (
	errShutdown = errors.New("the host is shutting down")
	errRemoved  = errors.New("the plugin is being removed")
)

// run is one plugin in one term.
type run struct {
	plugin *plugin
	term   *term
	queue  *queue.Queue
	// guests ends reconciles, and requests ends the writes that they have begun. Losing the lease ends both.
	guests, requests context.Context
	interrupt        context.CancelCauseFunc
	stopping, ended  chan struct{}
	// review wakes the goroutine that follows the watches, and reviews counts what it has been asked and not done.
	review  chan struct{}
	reviews atomic.Int64
	passes  atomic.Uint64

	mu      sync.Mutex
	version *version
	// tracked holds every watch of the version's Table, and held those that each key registered, by name.
	tracked map[*watch.Watch]*tracking
	held    map[queue.ID]map[string]*hold
	holds   int
	resyncs map[string]time.Time
}

// startRun is called with Runner.mu held.
func startRun(p *plugin, t *term) *run {
	r := &run{
		plugin: p, term: t, queue: queue.New(), held: map[queue.ID]map[string]*hold{},
		stopping: make(chan struct{}), ended: make(chan struct{}), review: make(chan struct{}, 1),
	}
	var abandon context.CancelFunc
	r.requests, abandon = context.WithCancel(t.Context())
	r.guests, r.interrupt = context.WithCancelCause(r.requests)
	r.adopt(p.current)
	r.askReview()

	var workers sync.WaitGroup
	workers.Go(r.follow)
	workers.Go(func() {
		for w, ok := r.queue.Next(); ok; w, ok = r.queue.Next() {
			workers.Go(func() { r.work(w) })
		}
	})
	t.runs.Go(func() {
		defer close(r.ended)
		defer abandon()
		<-r.stopping
		grace := p.runner.opts.ShutdownGrace
		defer time.AfterFunc(grace, func() { r.interrupt(errShutdown) }).Stop()
		defer time.AfterFunc(grace+requestGrace, abandon).Stop()
		workers.Wait()
		r.clear()
	})
	return r
}

// clear leaves nothing of the run in its version, whatever state the workers left.
func (r *run) clear() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.version.run.Store(nil)
	for _, holds := range r.held {
		for _, h := range holds {
			h.watch.Close()
		}
	}
	for _, id := range r.version.table.Readers() {
		r.version.table.KeepReads(id, 0)
	}
	r.held, r.tracked = nil, nil
}

// fence is asked before every attempt at a write or an http call.
func (r *run) fence() error {
	if err := r.term.Check(); err != nil {
		return err
	}
	if r.guests.Err() != nil {
		return kube.Errorf(abi.CodeTermEnded, "nothing was sent: %v", context.Cause(r.guests))
	}
	return nil
}

// adopt sends a version's events to the queue, and has all its keys replayed.
func (r *run) adopt(v *version) {
	r.version, r.tracked, r.resyncs = v, map[*watch.Watch]*tracking{}, map[string]time.Time{}
	r.queue.Configure(v.names, v.spec.Limits.Workers())
	for _, w := range v.watches {
		r.tracked[w] = &tracking{declared: true}
	}
	for name, c := range v.controllers {
		if c.resync > 0 {
			r.resyncs[name] = time.Now().Add(c.resync)
		}
	}
	v.run.Store(r)
}

// swap carries the run over to a new version. Each new watch is heard before the old one falls silent, so no
// event is lost. Running reconciles finish on the old version, and their keys then run again.
func (r *run) swap(v *version) {
	r.mu.Lock()
	defer r.mu.Unlock()
	old, ended := r.version, r.version.specs
	known := old.table.Readers()
	r.adopt(v)
	for _, w := range v.watches {
		for _, predecessor := range old.watches {
			w.Succeed(predecessor)
		}
	}
	ended = append(r.inherit(), ended...)
	old.run.Store(nil)

	for id := range r.held {
		known = append(known, id)
	}
	for _, id := range known {
		r.queue.Add(id, abi.Cause{Type: abi.CauseStart}, nil)
	}
	for _, spec := range ended {
		if !v.table.Has(spec) {
			r.prune(spec)
		}
	}
	r.queue.WakeAll()
	r.queue.Pause(0)
	r.reviewLocked()
	r.askReview()
}
