package runner

import "time"

// Advance brings every timer of the plugins forward by d, and calls moveClock, while no reconcile runs. It is for tests.
func (r *Runner) Advance(d time.Duration, moveClock func()) {
	r.clock.Lock()
	defer r.clock.Unlock()
	moveClock()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, p := range r.plugins {
		p.gates.Advance(d)
		if p.run != nil {
			p.run.advance(d)
		}
	}
}

func (r *run) advance(d time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.queue.Advance(d)
	for name, due := range r.resyncs {
		r.resyncs[name] = due.Add(-d)
	}
	r.askReview()
}
