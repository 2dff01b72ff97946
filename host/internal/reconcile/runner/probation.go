package runner

import (
	"slices"
	"sync"
	"time"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/observe/status"
	"github.com/davit-run/davit/host/internal/reconcile/queue"
)

// probation gathers the evidence on one version. Its methods are safe for concurrent use, and do nothing on nil.
//
// The witnesses are a few of the keys that the predecessor handled well. They run ahead of the backlog, so a
// verdict takes as long for 100,000 keys as for 32.
type probation struct {
	mu sync.Mutex
	// witnesses is nil while nobody knows how the predecessor did.
	witnesses []queue.ID
	// runs has an entry for each witness that this term can run. It is nil until the term has begun.
	runs  map[queue.ID]tally
	began time.Time
	// excused names the webhooks on which the predecessor mostly faulted too.
	excused   []string
	lastFault string
}

// inherit takes what is known of the version that ran before. If that one was itself on probation, the
// predecessor is still the same.
func (p *probation) inherit(old *version, sound []queue.ID) {
	if p == nil {
		return
	}
	var excused []string
	for _, w := range old.webhooks.Conduct() {
		if w.Faulted > w.Returned {
			excused = append(excused, w.Name)
		}
	}
	if earlier := old.probation.Load(); earlier != nil {
		earlier.mu.Lock()
		defer earlier.mu.Unlock()
		sound, excused = earlier.witnesses, earlier.excused
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.excused = excused
	if p.witnesses == nil {
		p.witnesses = sound
	}
}

// begin chooses the witnesses of a term, once its queue holds every key, and has them run first.
func (p *probation) begin(q *queue.Queue, controllers []string) {
	if p == nil {
		return
	}
	p.mu.Lock()
	witnesses, begun := p.witnesses, p.runs != nil
	p.mu.Unlock()
	if begun {
		return
	}
	if witnesses == nil {
		witnesses = anyKeys(q, controllers)
	}
	runs := map[queue.ID]tally{}
	for _, witness := range witnesses {
		for _, name := range controllers {
			// A controller may have been renamed.
			id := queue.ID{Controller: name, Key: witness.Key}
			if name == witness.Controller || !slices.Contains(controllers, witness.Controller) {
				known := q.Hurry(id)
				if known {
					runs[id] = tally{}
				}
			}
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.witnesses, p.runs, p.began = witnesses, runs, time.Now()
}

func anyKeys(q *queue.Queue, controllers []string) []queue.ID {
	var all sample
	for _, name := range controllers {
		keys := map[abi.Key]bool{}
		q.Keys(name, keys)
		for key := range keys {
			id := queue.ID{Controller: name, Key: key}
			all.set(hashOf(id), id, true)
		}
	}
	return all.draw(maxWitnesses)
}

// newTerm forgets the runs of earlier terms.
func (p *probation) newTerm() {
	if p != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.runs = nil
	}
}

// reconciled takes in a run of the guest. fault is empty if it returned.
func (p *probation) reconciled(id queue.ID, fault string) {
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, witness := p.runs[id]; !witness {
		return
	}
	p.runs[id] = tally{returned: 1}
	if fault != "" {
		p.runs[id], p.lastFault = tally{faulted: 1}, id.Key.String()+": "+fault
	}
}

// Probation returns where the running version stands by what this host has seen, with its reason or witnesses.
// shared, if not nil, holds the witnesses that another replica chose.
func (r *Runner) Probation(name string, shared []status.ControllerKey) (u status.Upgrade) {
	plugin, ok := r.snapshot(name)
	if !ok || plugin.current.probation.Load() == nil {
		return status.Upgrade{Outcome: status.Passed}
	}
	p := plugin.current.probation.Load()
	p.mu.Lock()
	defer p.mu.Unlock()
	if shared != nil && p.runs == nil {
		p.witnesses = idsOf(shared)
	}
	e := evidence{judging: plugin.run != nil && p.runs != nil, age: time.Since(p.began)}
	for _, run := range p.runs {
		e.keys.returned, e.keys.faulted = e.keys.returned+run.returned, e.keys.faulted+run.faulted
	}
	e.pending = len(p.runs) - e.keys.returned - e.keys.faulted
	lastFault := p.lastFault
	for _, w := range plugin.current.webhooks.Conduct() {
		if t := (tally{w.Returned, w.Faulted}); !slices.Contains(p.excused, w.Name) {
			e.webhooks = append(e.webhooks, t)
			if t.rejectsWebhook() {
				lastFault = w.Name + ": " + w.LastFault
			}
		}
	}
	u.Outcome, u.Reason = e.verdict()
	switch {
	case u.Outcome == status.Rejected:
		u.Reason += "; the last: " + lastFault
	case u.Outcome == status.OnProbation && p.witnesses != nil:
		u.Keys = []status.ControllerKey{}
		for _, id := range p.witnesses {
			u.Keys = append(u.Keys, status.ControllerKey(id))
		}
	}
	return u
}

// EndProbation says that the running version has passed.
func (r *Runner) EndProbation(name string) {
	if p, ok := r.snapshot(name); ok {
		p.current.probation.Store(nil)
	}
}

// Leads reports whether a term is running.
func (r *Runner) Leads() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.term != nil
}

func idsOf(keys []status.ControllerKey) []queue.ID {
	if keys == nil {
		return nil
	}
	ids := []queue.ID{}
	for _, key := range keys[:min(len(keys), maxWitnesses)] {
		ids = append(ids, queue.ID(key))
	}
	return ids
}
