package runner

import (
	"context"
	"fmt"
	"time"

	"github.com/davit-run/davit/abi"
)

// WaitIdle returns once the host leads, its stores hold all that happened before the call, and no key is queued,
// running or about to retry. Stores of the resources in lagging are not waited for. It is meant for tests,
// and costs a list of each store's identities.
func (r *Runner) WaitIdle(ctx context.Context, lagging ...string) error {
	ticker := time.NewTicker(2 * time.Millisecond)
	defer ticker.Stop()
	// refreshedAt is the number of reconciles when the stores were last refreshed.
	refreshed, refreshedAt := false, uint64(0)
	for {
		storesReady := r.opts.Hub.Refreshed()
		busy, reconciles := r.activity()
		switch {
		case busy != "":
		case !refreshed || reconciles != refreshedAt:
			r.opts.Hub.Refresh(lagging...)
			refreshed, refreshedAt, busy = true, reconciles, "the stores are catching up"
		case !storesReady:
			busy = "the stores are catching up"
		default:
			return nil
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return fmt.Errorf("the host is not idle: %s: %w", busy, context.Cause(ctx))
		}
	}
}

// activity says what keeps the host busy, if anything does, and counts the reconciles of the term.
func (r *Runner) activity() (busy string, reconciles uint64) {
	r.mu.Lock()
	leading := r.term != nil
	r.mu.Unlock()
	if !leading {
		return "it does not lead", 0
	}
	for _, name := range r.names() {
		p, ok := r.snapshot(name)
		if ok && p.current.spec.Suspend {
			continue
		}
		if !ok || p.run == nil {
			return "it is stopping", 0
		}
		s, _ := r.Plugin(name)
		for _, w := range s.Watches {
			if w.State == abi.StateSyncing || blocks(w) {
				return fmt.Sprintf("the watch %s of %s is %s %s", w.Name, name, w.State, w.Message), 0
			}
		}
		if p.run.reviews.Load() > 0 {
			return name + " has watches to replay", 0
		}
		if p.current.table.Mapping() {
			return name + " has events to map", 0
		}
		for _, c := range s.Controllers {
			if p.run.queue.Busy(c.Name) {
				return fmt.Sprintf("the controller %s of %s has work (last error: %q)", c.Name, name, c.LastError), 0
			}
		}
		reconciles += p.run.queue.Runs()
	}
	return "", reconciles
}
