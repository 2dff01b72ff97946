package supervisor

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/davit-run/davit/host/internal/api/backoff"
	"github.com/davit-run/davit/host/internal/load/source"
	"github.com/davit-run/davit/host/internal/observe/status"
)

// The life of a declared version that has a predecessor:
//
//  1. It is loaded, and the predecessor's module is kept.
//  2. The leader judges it, and publishes a record: in a Plugin resource's status, or on the Lease for a file.
//  3. Each replica, on the outcome, lets the predecessor go or loads it again.

// verdictInterval is how often a probation is looked at.
const verdictInterval = 25 * time.Millisecond

// sharedUpgrade returns what replicas have published about a declaration, or the zero value.
// It is called with the supervisor's lock held.
func (p *plugin) sharedUpgrade(declared source.Declaration) status.Upgrade {
	shared := p.s.opts.Published(p.name)
	if p.declared.Resource != nil {
		shared = p.declared.Resource.Status.Upgrade
	}
	if shared == nil || shared.Version != declared.Version() {
		return status.Upgrade{}
	}
	return *shared
}

// onProbation decides whether a version that is about to load must prove itself. It is called with the supervisor's lock held.
func (p *plugin) onProbation(next *version) bool {
	good := p.good
	shared := p.sharedUpgrade(next.declared)
	switch {
	case !p.s.opts.Rollback || !next.declared.Spec.Upgrade.RollsBack() || next.declared.Spec.Suspend:
		return false
	case shared.Outcome == status.Passed && shared.Digest == next.input.Digest:
		return false
	case good != nil:
		// A new value in a Secret is no upgrade: the old one may have been revoked, so there is nothing to go back to.
		return good.declared.Version() != next.declared.Version() || good.input.Digest != next.input.Digest
	}
	last := p.lastGood()
	return last != nil && (last.Revision != next.declared.Revision() || last.Digest != next.input.Digest)
}

// lastGood returns what the plugin's resource has on record, if anything.
func (p *plugin) lastGood() *source.LastGood {
	if p.declared.Resource == nil {
		return nil
	}
	return p.declared.Resource.Status.LastGood
}

// contradicted reports whether a resource's status has another outcome than the one that this replica acted on.
// It is called with the supervisor's lock held.
func (p *plugin) contradicted(before source.Declaration) bool {
	if p.declared.Resource == nil || before.Resource == nil || before.Resource.Version == p.declared.Resource.Version {
		return false
	}
	shared := p.sharedUpgrade(p.declared).Outcome
	// A leader's own rejection is about to be written over whatever is there.
	return shared == status.Rejected && p.upgrade.Outcome == status.Passed ||
		shared == status.Passed && p.upgrade.Outcome == status.Rejected && !p.s.opts.Runner.Leads()
}

// judge follows the running version's probation to its outcome, and acts on that.
func (l *loader) judge(ctx context.Context) {
	for {
		var shared, own status.Upgrade
		var declared source.Declaration
		l.record(ctx, func() { shared, own, declared = l.sharedUpgrade(l.declared), l.upgrade, l.plugin.declared })
		if own.Outcome != status.OnProbation {
			return
		}
		next := l.s.opts.Runner.Probation(l.name, shared.Keys)
		next.Version, next.Digest = own.Version, own.Digest
		switch {
		case shared.Outcome == status.Rejected, shared.Outcome == status.Passed && shared.Digest == own.Digest:
			next = shared
		case next.Outcome == status.Rejected && !l.s.opts.Runner.Leads():
			// A standby saw its webhooks fault. It acts once the status says so, like every other replica.
			if err := source.WriteUpgrade(ctx, l.s.opts.Client, declared, next); err != nil {
				l.log.Warn("cannot report that the new version's webhooks fault", "error", err)
			}
			backoff.Sleep(ctx, time.Second)
			next = own
		}
		switch next.Outcome {
		case status.Rejected:
			l.takeBack(ctx, next)
			return
		case status.Passed:
			l.accept(ctx)
			l.log.Info("the new version has passed its probation")
			return
		}
		l.record(ctx, func() { l.upgrade = next })
		backoff.Sleep(ctx, verdictInterval)
	}
}

// accept makes the running version the one to go back to.
func (l *loader) accept(ctx context.Context) {
	var old *version
	l.record(ctx, func() {
		l.s.opts.Runner.EndProbation(l.name)
		l.upgrade = status.Upgrade{Version: l.declared.Version(), Digest: l.running.input.Digest, Outcome: status.Passed}
		if l.good != l.running {
			old, l.good = l.good, l.running
			l.good.guest.retain()
		}
	})
	old.release()
}

// takeBack replaces a rejected version with the last good one.
func (l *loader) takeBack(ctx context.Context, rejection status.Upgrade) {
	l.record(ctx, func() {
		if l.upgrade.Version != rejection.Version || l.upgrade.Outcome != status.Rejected {
			l.log.Error("the new version was rejected, and the last good one takes over", "reason", rejection.Reason)
		}
		l.upgrade, l.working, l.problem = rejection, true, nil
	})
	l.untilRestored(ctx)
	l.record(ctx, func() { l.working = false })
}

var errNoLastGood = errors.New("no earlier version is on record")

// untilRestored returns once the last good version runs, or there is none.
func (l *loader) untilRestored(ctx context.Context) {
	for failures := 1; ctx.Err() == nil; failures++ {
		err := l.restore(ctx)
		if err == nil || errors.Is(err, errNoLastGood) {
			return
		}
		backoff.Sleep(ctx, loadRetries.After(failures))
	}
}

// restore runs the last good version, unless it runs already: the one that this process has kept, or else the one on record.
func (l *loader) restore(ctx context.Context) (err error) {
	var good, running, rejected, missed *version
	var declared source.Declaration
	var last *source.LastGood
	l.record(ctx, func() {
		if l.good != nil && l.upgrade.Outcome == status.Rejected && l.good.declared.Version() == l.upgrade.Version && l.good.input.Digest == l.upgrade.Digest {
			rejected, l.good = l.good, nil // this replica had passed it
		}
		good, running, declared, last = l.good, l.running, l.plugin.declared, l.lastGood()
		if good != nil && last.Supersedes(good.declared) {
			missed, good = good, nil // this replica never ran the one that has passed since
		}
	})
	rejected.release()
	switch {
	case good != nil && good == running:
		return nil
	case good != nil:
		good.guest.retain()
		err = l.install(ctx, good, true)
	case last == nil:
		return errNoLastGood
	default:
		err = l.loadLastGood(ctx, declared, *last)
		if err != nil && missed != nil && missed != running {
			missed.guest.retain()
			_ = l.install(ctx, missed, true) // better than the rejected one, until the next attempt
		}
	}
	l.record(ctx, func() {
		if err != nil && (l.restoreProblem == nil || l.restoreProblem.Error() != err.Error()) {
			l.log.Error("cannot load the last good version", "error", err)
		}
		l.restoreProblem = err
	})
	return err
}

func (l *loader) loadLastGood(ctx context.Context, declared source.Declaration, last source.LastGood) error {
	earlier, err := source.ReadLastGood(ctx, l.s.opts.Client, l.s.opts.Namespace, declared, last)
	if err != nil {
		return err
	}
	config, err := source.ReadConfig(ctx, l.s.opts.Client, earlier.Plugin)
	if err != nil {
		return err
	}
	good, err := (&loader{plugin: l.plugin, declared: earlier}).prepare(ctx, config, version{})
	if err != nil {
		return err
	}
	if err := l.install(ctx, good, true); err != nil {
		return err
	}
	good.guest.retain()
	l.s.mu.Lock()
	older := l.good
	l.good, good.recorded = good, true
	l.s.mu.Unlock()
	older.release()
	return nil
}

// whileSound returns a context that ends if the running version, whose probation a newer declaration has cut short, is
// rejected before that one takes over.
func (l *loader) whileSound(ctx context.Context) (_ context.Context, stop func()) {
	var unproven *version
	l.record(ctx, func() {
		if l.running != nil && l.running.input.OnProbation && l.running != l.good && l.running.declared.Version() != l.declared.Version() {
			unproven = l.running
		}
	})
	ctx, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for unproven != nil && backoff.Sleep(ctx, verdictInterval) {
			rejected := l.s.opts.Runner.Probation(l.name, nil).Outcome == status.Rejected
			l.record(ctx, func() {
				if rejected && l.running == unproven && (l.good != nil || l.lastGood() != nil) {
					cancel()
				}
			})
		}
	})
	return ctx, func() {
		cancel()
		watcher.Wait()
	}
}

// fallBack gives a plugin that runs nothing its last good version, while its declared one is broken.
func (l *loader) fallBack(ctx context.Context, restore func(context.Context)) {
	idle := false
	l.record(ctx, func() { idle = l.running == nil || l.running.input.OnProbation && l.running != l.good })
	if idle {
		restore(ctx)
	}
}
