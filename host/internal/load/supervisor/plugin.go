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

// plugin is one name, from its first claim until nothing is left to report about it.
type plugin struct {
	s    *Supervisor
	name string
	log  *slog.Logger

	// Guarded by the supervisor's lock.
	work      relay
	claim     source.Claim
	withdrawn bool     // no source claims the name any more
	busy      bool     // work on the claim has not reached a result
	problem   error    // why the claim's version does not run
	blocked   bool     // the problem is a Secret, which is being watched
	running   *version // nil if none runs
	last      *version // the latest that ran, or was declared as suspended
	removal   *Removal

	loads, failures uint64
}

// version is a claim that has been loaded.
type version struct {
	claim  source.Claim
	key    string // equal keys need no reload
	image  string
	module *engine.Module // nil for a native guest
	loaded time.Time
}

// declare is called with the supervisor's lock held.
func (p *plugin) declare(ctx context.Context, claim source.Claim) {
	same := !p.withdrawn && p.claim.Same(claim)
	p.claim = claim
	if same {
		return
	}
	p.withdrawn, p.removal, p.busy, p.problem = false, nil, true, nil
	p.restrict(claim)
	p.work.start(ctx, func(ctx context.Context) { p.serve(ctx, claim) })
}

// restrict takes away from the running version what a claim no longer permits, without waiting for
// the claim's own version. It is called with the supervisor's lock held.
func (p *plugin) restrict(claim source.Claim) {
	if claim.Err != nil {
		return
	}
	p.s.opts.Runner.Restrict(p.name, claim.Spec)
	if p.running != nil && !reflect.DeepEqual(p.running.claim.Spec, claim.Spec) {
		p.running.key = "" // only a load undoes a restriction
	}
}

// record changes the plugin's state, unless the work that reports it has become obsolete.
func (p *plugin) record(ctx context.Context, change func()) {
	p.s.mu.Lock()
	defer p.s.mu.Unlock()
	if ctx.Err() == nil {
		change()
	}
}

// fail records why the claim's version does not run, and logs each new reason once.
func (p *plugin) fail(ctx context.Context, err error, blocked bool) {
	p.record(ctx, func() {
		if p.problem == nil || p.problem.Error() != err.Error() {
			message := "cannot load plugin"
			if p.running != nil {
				message = "cannot load new version of plugin; the old one keeps running"
			}
			p.log.Error(message, "error", err)
		}
		p.busy, p.problem, p.blocked = false, err, blocked
		p.failures++
	})
}

// serve brings the plugin in line with a claim.
func (p *plugin) serve(ctx context.Context, claim source.Claim) {
	p.record(ctx, func() { p.restrict(claim) }) // a load may have finished since declare
	load := loader{plugin: p, claim: claim}
	switch {
	case claim.Err != nil:
		p.fail(ctx, claim.Err, false)
	case claim.Spec.Suspend:
		p.stop()
		p.record(ctx, func() {
			p.busy, p.last = false, &version{claim: claim}
			p.log.Info("plugin suspended")
		})
	case len(claim.Spec.ConfigFrom) == 0:
		load.untilLoaded(ctx, source.Config{JSON: claim.Spec.Config})
	case p.s.awaitCluster(ctx):
		var attempts sync.WaitGroup
		defer attempts.Wait()
		attempt := relay{owner: &attempts}
		source.FollowConfig(ctx, p.s.client, claim.Plugin, func(config source.Config, err error) {
			p.record(ctx, func() {
				p.busy, p.problem = true, nil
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
	p.running = nil
}
