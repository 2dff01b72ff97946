package runner

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/davit-run/davit/host/internal/observe/status"
	"github.com/davit-run/davit/host/internal/reconcile/queue"
)

// probation gathers the evidence on one version. Its methods are safe for concurrent use, and do nothing on nil.
//
// The witnesses are a few of the keys that the predecessor handled well. They run ahead of the backlog, so a
// verdict takes as long for 100,000 keys as for 32.
type probation struct {
	controllers []string

	mu sync.Mutex
	// witnesses is nil while nobody knows how the predecessor did. The first keys to run then take their place.
	witnesses []queue.ID
	// runs holds the last run of each witness in this term, and began is when the first could run.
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

// standsFor reports whether a key is a witness's. One whose controller has gone may have moved to any other.
func (p *probation) standsFor(id, witness queue.ID) bool {
	return id.Key == witness.Key && (id.Controller == witness.Controller || !slices.Contains(p.controllers, witness.Controller))
}

// hurry has the witnesses that are in the backlog run first.
func (p *probation) hurry(q *queue.Queue) {
	if p == nil {
		return
	}
	p.mu.Lock()
	witnesses := p.witnesses
	p.mu.Unlock()
	for _, witness := range witnesses {
		for _, name := range p.controllers {
			if id := (queue.ID{Controller: name, Key: witness.Key}); p.standsFor(id, witness) {
				q.Hurry(id)
			}
		}
	}
}

// newTerm forgets the runs of earlier terms.
func (p *probation) newTerm() {
	if p != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.runs, p.began = map[queue.ID]tally{}, time.Time{}
	}
}

// reconciled takes in a run of the guest. fault is empty if it returned.
func (p *probation) reconciled(id queue.ID, fault string) {
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	_, counted := p.runs[id]
	witness := slices.IndexFunc(p.witnesses, func(w queue.ID) bool { return p.standsFor(id, w) })
	switch {
	case witness >= 0:
		id = p.witnesses[witness]
	case p.witnesses != nil, !counted && len(p.runs) == maxWitnesses:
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
	var p *probation
	if ok {
		p = plugin.current.probation.Load()
	}
	if p == nil {
		return status.Upgrade{Outcome: status.Passed}
	}
	e := evidence{judging: plugin.run != nil && !slices.ContainsFunc(plugin.current.table.Status(), blocks)}
	atRest := false
	if e.judging {
		p.hurry(plugin.run.queue) // a map function or a registered watch brings its keys late
		_, atRest = r.Backlog(name)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if shared != nil && len(p.runs) == 0 {
		p.witnesses = idsOf(shared)
	}
	if e.judging {
		p.began = cmp.Or(p.began, time.Now())
		e.age = time.Since(p.began)
	}
	for _, run := range p.runs {
		e.keys.returned, e.keys.faulted = e.keys.returned+run.returned, e.keys.faulted+run.faulted
	}
	switch {
	case atRest: // a witness that has not run by now is gone
	case p.witnesses == nil:
		e.pending = maxWitnesses - len(p.runs)
	default:
		e.pending = len(p.witnesses) - len(p.runs)
	}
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
