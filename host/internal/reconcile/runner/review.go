package runner

import (
	"time"

	"github.com/davit-run/davit/abi"
)

// reviewPause spaces reviews out, so that a burst of registrations shares one replay.
const reviewPause = 10 * time.Millisecond

func (r *run) askReview() {
	r.reviews.Add(1)
	select {
	case r.review <- struct{}{}:
	default:
	}
}

// follow acts on the states of the watches, and on resync periods, until the run stops.
func (r *run) follow() {
	var resync <-chan time.Time
	for {
		select {
		case <-r.stopping:
			return
		case <-r.review:
		case <-resync:
		}
		asked, start := r.reviews.Load(), time.Now()
		r.mu.Lock()
		r.reviewLocked()
		resync = r.resyncLocked()
		r.mu.Unlock()
		r.reviews.Add(-asked)
		// A review keeps workers from the lock, so it may have half of the time at most.
		select {
		case <-r.stopping:
		case <-time.After(max(reviewPause, time.Since(start))):
		}
	}
}

// reviewLocked replays the watches that have synced, wakes the keys whose watches changed their state, and
// lets each controller run whose required watches are current.
func (r *run) reviewLocked() {
	waiting := map[string]bool{}
	for w, t := range r.tracked {
		p := w.Progress()
		if p.Current && t.replayed != p.Epoch {
			t.replayed = p.Epoch
			w.Replay(abi.CauseStart)
		}
		if t.declared && !w.Optional && !p.Current {
			waiting[w.Controller] = true
		}
		for h := range t.holds {
			if h.told.State != p.State || h.told.Reason != p.Reason {
				h.told = p.WatchState
				r.queue.Add(h.owner, abi.Cause{Type: abi.CauseWatch, Watch: h.name}, nil)
			}
		}
	}
	for _, name := range r.version.names {
		r.queue.Open(name, !waiting[name])
	}
}

// resyncLocked replays the controllers whose period has passed, and returns a channel for the next one.
func (r *run) resyncLocked() <-chan time.Time {
	var next time.Time
	for name, due := range r.resyncs {
		if now := time.Now(); !due.After(now) {
			for w := range r.tracked {
				if w.Controller == name {
					w.Replay(abi.CauseResync)
				}
			}
			due = now.Add(r.version.controllers[name].resync)
			r.resyncs[name] = due
		}
		if next.IsZero() || due.Before(next) {
			next = due
		}
	}
	if next.IsZero() {
		return nil
	}
	return time.After(time.Until(next))
}
