package queue

import (
	"slices"
	"time"

	"github.com/davit-run/davit/abi"
)

// Keys adds a controller's keys to a map, each with whether it has an end.
func (q *Queue) Keys(controller string, keys map[abi.Key]bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if c := q.controllers[controller]; c != nil {
		for key, it := range c.items {
			keys[key] = it.end != nil
		}
	}
}

// Ended reports whether a key has an end.
func (q *Queue) Ended(id ID) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	it := q.find(id)
	return it != nil && it.end != nil
}

func (q *Queue) find(id ID) *item {
	if c := q.controllers[id.Controller]; c != nil {
		return c.items[id.Key]
	}
	return nil
}

// Has reports whether the queue knows a key.
func (q *Queue) Has(id ID) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.find(id) != nil
}

// Len is the number of keys that the queue knows.
func (q *Queue) Len() (n int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, c := range q.turns {
		n += len(c.items)
	}
	return n
}

// Runs is the number of runs that have begun.
func (q *Queue) Runs() uint64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.taken
}

// Depth counts a controller's keys.
type Depth struct {
	Queued, Running, Delayed int
	// Soon counts the delayed keys that are all but due, or that retry within a second.
	Soon int
}

// Depth counts a controller's keys.
func (q *Queue) Depth(controller string) (d Depth) {
	q.mu.Lock()
	defer q.mu.Unlock()
	c := q.controllers[controller]
	if c == nil {
		return d
	}
	d.Queued, d.Running = c.urgent.length+c.backlog.length, c.running
	if d.Queued+d.Running == len(c.items) {
		return d // a scrape during a large backlog need not walk it
	}
	now := time.Now()
	for _, it := range c.items {
		if !it.running && it.lane == nil && it.delayed() {
			d.Delayed++
			horizon := now.Add(50 * time.Millisecond)
			if it.failures > 0 || it.woken {
				horizon = now.Add(time.Second)
			}
			if slices.ContainsFunc(it.timers[:], func(a *alarm) bool { return a != nil && a.at.Before(horizon) }) {
				d.Soon++
			}
		}
	}
	return d
}
