package supervisor

import (
	"context"
	"log/slog"
	"reflect"
	"sync"
	"time"

	"github.com/davit-run/davit/host/internal/load/source"
	"github.com/davit-run/davit/host/internal/wasm/engine"
)

// plugin is one name, from its first declaration until nothing is left to report about it.
type plugin struct {
	s    *Supervisor
	name string
	log  *slog.Logger

	// Guarded by the supervisor's lock.
	work         latestTask
	declared     source.Declaration
	removed      bool     // no source declares the name any more
	working      bool     // work on the declaration has not reached a result
	problem      error    // why the declaration's version does not run
	awaitsSecret bool     // the problem is a Secret, which is being watched
	running      *version // nil if none runs
	last         *version // the latest that ran, or was declared as suspended
	synced       bool     // a version has had its watches synced since the plugin last stopped
	removal      *Removal

	loads, failures uint64
}

// version is a declaration that has been loaded.
type version struct {
	declared source.Declaration
	key      string // equal keys need no reload
	image    string
	module   *engine.Module // nil for a native guest
	loaded   time.Time
}

// declare is called with the supervisor's lock held.
func (p *plugin) declare(ctx context.Context, declared source.Declaration) {
	same := !p.removed && p.declared.Same(declared)
	p.declared = declared
	if same {
		return
	}
	p.removed, p.removal, p.working, p.problem = false, nil, true, nil
	p.restrict(declared)
	p.work.start(ctx, func(ctx context.Context) { p.serve(ctx, declared) })
}

// restrict takes away from the running version what a declaration no longer permits, without waiting for
// the declaration's own version. It is called with the supervisor's lock held.
func (p *plugin) restrict(declared source.Declaration) {
	if declared.Err != nil {
		return
	}
	p.s.opts.Runner.Restrict(p.name, declared.Spec)
	if p.running != nil && !reflect.DeepEqual(p.running.declared.Spec, declared.Spec) {
		p.running.key = "" // so that a return to the old spec loads again, which lifts the restriction
	}
}

// record changes the plugin's state under the lock, unless a newer task has cancelled ctx.
func (p *plugin) record(ctx context.Context, change func()) {
	p.s.mu.Lock()
	defer p.s.mu.Unlock()
	if ctx.Err() == nil {
		change()
	}
}

// fail records why the declaration's version does not run, and logs each new reason once.
func (p *plugin) fail(ctx context.Context, err error, awaitsSecret bool) {
	p.record(ctx, func() {
		if p.problem == nil || p.problem.Error() != err.Error() {
			message := "cannot load plugin"
			if p.running != nil {
				message = "cannot load new version of plugin; the old one keeps running"
			}
			p.log.Error(message, "error", err)
		}
		p.working, p.problem, p.awaitsSecret = false, err, awaitsSecret
		p.failures++
	})
}

// serve brings the plugin in line with a declaration.
func (p *plugin) serve(ctx context.Context, declared source.Declaration) {
	p.record(ctx, func() { p.restrict(declared) }) // a load may have finished since declare
	load := loader{plugin: p, declared: declared}
	switch {
	case declared.Err != nil:
		p.fail(ctx, declared.Err, false)
	case declared.Spec.Suspend && len(declared.Spec.Webhooks) == 0: // webhooks need the module, so the runner suspends the rest
		p.stop()
		p.record(ctx, func() {
			p.working, p.last = false, &version{declared: declared}
			p.log.Info("plugin suspended")
		})
	case len(declared.Spec.Secrets()) == 0:
		load.untilLoaded(ctx, source.Config{JSON: declared.Spec.Config})
	case p.s.awaitCluster(ctx):
		var attempts sync.WaitGroup
		defer attempts.Wait()
		attempt := latestTask{owner: &attempts}
		source.FollowConfig(ctx, p.s.opts.Client, declared.Plugin, func(config source.Config, err error) {
			p.record(ctx, func() {
				p.working, p.problem = true, nil
				attempt.start(ctx, func(ctx context.Context) {
					if err != nil {
						p.fail(ctx, err, true)
					} else {
						load.untilLoaded(ctx, config)
					}
				})
			})
		})
	}
}

// stop ends the running version, if there is one.
func (p *plugin) stop() {
	p.s.opts.Runner.Remove(p.name)
	p.s.mu.Lock()
	defer p.s.mu.Unlock()
	p.running, p.synced = nil, false
}
