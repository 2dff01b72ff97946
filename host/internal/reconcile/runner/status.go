package runner

import (
	"cmp"
	"slices"
	"strings"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/observe/status"
	"github.com/davit-run/davit/host/internal/observe/telemetry"
	"github.com/davit-run/davit/host/internal/reconcile/watch"
)

// snapshot is a plugin with the parts that Runner.mu guards.
type snapshot struct {
	*plugin
	current, pending *version
	run              *run
}

func (r *Runner) snapshot(name string) (snapshot, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	p := r.plugins[name]
	if p == nil {
		return snapshot{}, false
	}
	return snapshot{p, p.current, p.pending, p.run}, true
}

// Plugin describes the running version of a plugin, if there is one.
func (r *Runner) Plugin(name string) (status.Running, bool) {
	p, ok := r.snapshot(name)
	if !ok {
		return status.Running{}, false
	}
	s := status.Running{Digest: p.current.digest, Degraded: p.record.degraded(), Watches: p.current.declared()}
	waiting := map[string]bool{}
	for _, w := range s.Watches {
		if blocks(w) {
			waiting[w.Controller] = true
		}
	}
	s.Warm = len(waiting) == 0
	for _, name := range p.current.names {
		c := p.record.controller(name)
		if c.Ready = !waiting[name]; p.run != nil {
			d := p.run.queue.Depth(name)
			c.Queued, c.Running, c.Delayed = d.Queued, d.Running, d.Delayed
		}
		s.Controllers = append(s.Controllers, c)
	}
	if p.run != nil {
		s.Watches = append(s.Watches, p.run.registered()...)
	}
	if p.pending != nil {
		s.Pending = slices.DeleteFunc(p.pending.declared(), func(w status.Watch) bool { return !blocks(w) })
	}
	return s, true
}

func blocks(w status.Watch) bool { return !w.Optional && w.State != abi.StateSynced }

func describeWatch(spec *watch.Spec, w *watch.Watch) status.Watch {
	return status.Watch{
		Name: spec.Name, Controller: spec.Controller, APIVersion: spec.APIVersion, Kind: spec.Kind, Optional: spec.Optional,
		WatchState: w.Progress().WatchState,
	}
}

func (v *version) declared() []status.Watch {
	all := make([]status.Watch, len(v.watches))
	for i, w := range v.watches {
		all[i] = describeWatch(v.specs[i], w)
	}
	return all
}

func (r *run) registered() (all []status.Watch) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for w, t := range r.tracked {
		if !t.declared {
			s := describeWatch(w.Spec, w)
			s.Runtime = true
			all = append(all, s)
		}
	}
	slices.SortFunc(all, func(a, b status.Watch) int {
		return cmp.Or(strings.Compare(a.Controller, b.Controller), strings.Compare(a.Name, b.Name))
	})
	return all
}

// Stores describes every store.
func (r *Runner) Stores() []status.Store { return r.hub.Stores() }

// History returns the recent reconciles of the keys that match, oldest first. An empty argument matches all.
func (r *Runner) History(kind, namespace, name string) (entries []status.Reconcile) {
	for _, plugin := range r.names() {
		if p, ok := r.snapshot(plugin); ok {
			entries = append(entries, slices.DeleteFunc(p.record.entries(), func(e status.Reconcile) bool {
				return kind != "" && !strings.EqualFold(kind, e.Key.Kind) || namespace != "" && namespace != e.Key.Namespace || name != "" && name != e.Key.Name
			})...)
		}
	}
	slices.SortStableFunc(entries, func(a, b status.Reconcile) int { return a.Started.Compare(b.Started) })
	return entries
}

// Gauges returns what a scrape reports.
func (r *Runner) Gauges() telemetry.Gauges {
	g := telemetry.Gauges{Plugins: map[string]status.Running{}, Stores: r.Stores()}
	for _, name := range r.names() {
		if p, ok := r.Plugin(name); ok {
			g.Plugins[name] = p
		}
	}
	return g
}
