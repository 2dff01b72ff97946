package queue

import (
	"time"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/api/backoff"
)

var retries = backoff.Schedule{First: 20 * time.Millisecond, Longest: 5 * time.Minute}

// maxStreak keeps a steady flow of events from starving the backlog.
const maxStreak = 16

// Work is one run of a key. It must be handed back to Done.
type Work struct {
	ID
	// Number counts the runs of the queue, from 1.
	Number uint64
	Causes []abi.Cause
	End    *End

	controller *controller
	item       *item
}

// Next waits until a key may run. It returns false once the queue is closed. One goroutine calls it.
func (q *Queue) Next() (*Work, bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for !q.closed {
		if w := q.take(); w != nil {
			return w, true
		}
		q.ready.Wait()
	}
	return nil, false
}

func (q *Queue) take() *Work {
	if q.running >= q.limit || q.pause != nil {
		return nil
	}
	for i, c := range q.turns {
		if !c.open || c.urgent.length+c.backlog.length == 0 {
			continue
		}
		copy(q.turns[i:], q.turns[i+1:])
		q.turns[len(q.turns)-1] = c

		it := c.urgent.first
		c.streak++
		if it == nil || c.streak > maxStreak && c.backlog.length > 0 {
			it = c.backlog.first
		}
		if it.lane == &c.backlog || c.backlog.length == 0 {
			c.streak = 0
		}
		q.taken++
		delete(q.waiting, it)
		w := &Work{ID: ID{c.name, it.key}, Number: q.taken, Causes: it.causes, End: it.end, controller: c, item: it}
		if it.started {
			w.Causes = append(w.Causes, abi.Cause{Type: abi.CauseStart})
		}
		it.leaveLane()
		it.stop(timerResult)
		it.woken, it.urgent, it.started, it.causes, it.running = false, false, false, nil, true
		q.running++
		c.running++
		return w
	}
	return nil
}

// Result is how a run ended.
type Result struct {
	Outcome abi.Outcome
	// After is the delay of a requeue.
	After time.Duration
	// Waiting says that a retry is for want of knowledge about the object, so that Resume may bring it forward.
	Waiting bool
	// Pause keeps the key from running for a time, whatever wakes it.
	Pause time.Duration
	// Then, if set, is told when the key next runs by itself, if it does. It is called before anyone can
	// see that the run has ended, and may not call the queue.
	Then func(next time.Time)
}

// Done ends a run.
func (q *Queue) Done(w *Work, r Result) {
	q.mu.Lock()
	defer q.mu.Unlock()
	c, it := w.controller, w.item
	if r.Outcome == abi.OutcomeDone || r.Outcome == abi.OutcomeRequeue {
		it.failures = 0
		if it.end == w.End {
			it.end = nil
		}
	}
	switch {
	case it.dropped || it.replaced:
	case r.Waiting && w.Number <= q.resumed:
		it.woken = true
	case r.Outcome == abi.OutcomeRequeue:
		q.arm(c, it, timerResult, r.After, abi.Cause{Type: abi.CauseRequeue})
	case r.Outcome == abi.OutcomeRetry:
		it.failures++
		q.arm(c, it, timerResult, retries.After(it.failures), abi.Cause{Type: abi.CauseRetry})
		if r.Waiting {
			q.waiting[it] = c
		}
	case r.Outcome == abi.OutcomeTerminal:
		it.failures = 0
	}
	if r.Pause > 0 && !it.dropped {
		q.arm(c, it, timerPause, r.Pause, abi.Cause{})
	}
	var next time.Time
	if a := it.timers[timerResult]; a != nil {
		next = a.at
	}
	if r.Then != nil {
		r.Then(next)
	}
	it.running, it.dropped, it.replaced = false, false, false
	q.running--
	c.running--
	q.place(c, it)
	q.ready.Signal()
}

// Dropped reports whether the key was dropped while it ran.
func (q *Queue) Dropped(w *Work) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return w.item.dropped
}

// Pause starts no key for a time. Zero ends a pause.
func (q *Queue) Pause(d time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.pause != nil {
		q.pause.Stop()
	}
	q.pause = nil
	if d == 0 || q.closed {
		q.ready.Signal()
		return
	}
	a := &alarm{}
	q.pause = a
	a.Timer = time.AfterFunc(d, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		if q.pause == a {
			q.pause = nil
			q.ready.Signal()
		}
	})
}
