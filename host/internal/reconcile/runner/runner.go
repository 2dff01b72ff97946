// Package runner runs plugins: it gives each version its watches, and in each term its queue, its workers
// and the host's side of the ABI.
//
// A plugin outlives versions and terms. A version owns a guest and the watches of davit_init, which stay
// synced on a standby. A run is one plugin in one term, and owns all that must not outlive either: the
// queue, the workers, and the watches that reconciles register. A run carries on from version to version.
//
// Locks are taken in the order Runner, run, then those of package watch.
package runner

import (
	"log/slog"
	"sync"
	"time"

	"github.com/davit-run/davit/host/internal/api/kube"
	"github.com/davit-run/davit/host/internal/call/writer"
	"github.com/davit-run/davit/host/internal/load/manifest"
	"github.com/davit-run/davit/host/internal/observe/telemetry"
	"github.com/davit-run/davit/host/internal/reconcile/watch"
)

// Options configures a Runner.
type Options struct {
	Client  *kube.Client
	Log     *slog.Logger
	Metrics *telemetry.Metrics
	// MaxStores is the most stores that one plugin may use.
	MaxStores int
	// WatchTimeout is how long one watch request lasts.
	WatchTimeout   time.Duration
	StreamingLists bool
	// ShutdownGrace is how long running reconciles may go on after a shutdown begins.
	ShutdownGrace time.Duration
}

// Runner is safe for concurrent use.
type Runner struct {
	opts    Options
	client  *kube.Client
	hub     *watch.Hub
	writer  *writer.Writer
	metrics *telemetry.Metrics

	// mu guards the fields below, and the versions and run of each plugin. It is never held while waiting.
	mu      sync.Mutex
	plugins map[string]*plugin
	term    *term
	// newest holds each name's latest manifest, for the versions that are installed after it came.
	newest map[string]manifest.Spec
}

// New returns a runner with no plugins, without doing any I/O.
func New(o Options) (*Runner, error) {
	r := &Runner{opts: o, plugins: map[string]*plugin{}, newest: map[string]manifest.Spec{}}
	r.client, r.metrics = o.Client, o.Metrics
	r.hub = watch.NewHub(watch.Options{Client: r.client, Log: o.Log, Timeout: o.WatchTimeout, Streaming: o.StreamingLists, Listed: r.metrics.Listed})
	r.writer = writer.New(r.hub)
	return r, nil
}

// Close removes every plugin and ends every watch. Lead and Load must have returned.
func (r *Runner) Close() {
	for _, name := range r.names() {
		r.Remove(name)
	}
	r.hub.Close()
}

func (r *Runner) names() (names []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for name := range r.plugins {
		names = append(names, name)
	}
	return names
}
