package runner

import (
	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/call/session"
	"github.com/davit-run/davit/host/internal/reconcile/queue"
)

// Rehearsal is one reconcile that changes nothing. The key does not run again for its result.
type Rehearsal interface {
	session.Rehearsal
	// End is called before the queue knows that the key has run.
	End(Ending)
}

// Ending is how a Rehearsal went.
type Ending struct {
	abi.Result
	// Faulted says that the guest did not come back with a result.
	Faulted  bool
	Warnings []string
}

// endRehearsal ends a run that Options.Rehearse has taken on.
func (c *reconcile) endRehearsal() {
	c.rehearsal.End(Ending{Result: c.result, Faulted: c.faulted, Warnings: c.session.Warnings})
	c.queue.Done(c.work, queue.Result{Outcome: abi.OutcomeDone})
}

// Backlog counts the keys of a plugin that could run now or are running. done says that there are none,
// and that no watch is about to bring more.
func (r *Runner) Backlog(name string) (keys int, done bool) {
	p, ok := r.snapshot(name)
	if !ok || p.run == nil {
		return 0, false
	}
	// A key can register a watch, and a watch can bring keys. So both must be at rest with no run in between.
	runs := p.run.queue.Runs()
	done = true
	for range 2 {
		done = done && p.current.table.Settled() && p.run.reviews.Load() == 0 && !p.current.table.Mapping()
		s, _ := r.Plugin(name)
		keys = 0
		for _, c := range s.Controllers {
			if c.Ready {
				keys += c.Queued + c.Running
			}
		}
		done = done && keys == 0
	}
	return keys, done && runs == p.run.queue.Runs()
}
