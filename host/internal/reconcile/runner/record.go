package runner

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/davit-run/davit/host/internal/observe/status"
)

const (
	// historySize is the number of reconciles that are kept for each plugin.
	historySize = 512
	// degradedAfter is the number of failures in a row that makes a plugin degraded.
	degradedAfter = 5
	// From that many faults in a row, the whole plugin rests after each: every fault costs an instance.
	firstRest, maxRest = 100 * time.Millisecond, 10 * time.Second
)

// record is how a plugin's reconciles have gone. It is safe for concurrent use.
type record struct {
	mu sync.Mutex
	// history is a ring, in which next is the oldest entry once it is full.
	history     []status.Reconcile
	next        int
	controllers map[string]status.Controller
	// failures and faults count those in a row.
	failures, faults int
	lastError        string
}

func (r *record) newVersion(v *version) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failures, r.faults = 0, 0
	maps.DeleteFunc(r.controllers, func(name string, _ status.Controller) bool { return v.controllers[name] == nil })
}

func (r *record) add(entry status.Reconcile, faulted bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.history) < historySize {
		r.history = append(r.history, entry)
	} else {
		r.history[r.next], r.next = entry, (r.next+1)%historySize
	}
	if r.controllers == nil {
		r.controllers = map[string]status.Controller{}
	}
	c := r.controllers[entry.Controller]
	if c.Reconciles++; succeeded(entry.Outcome) {
		r.failures = 0
	} else {
		c.Failures++
		c.LastError, c.LastFailed = entry.Key.String()+": "+entry.Message, entry.Started
		r.failures, r.lastError = r.failures+1, c.LastError
	}
	r.controllers[entry.Controller] = c
	r.faults++
	if !faulted {
		r.faults = 0
	}
}

// rest returns how long the plugin should start no reconcile.
func (r *record) rest() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.faults < degradedAfter {
		return 0
	}
	return min(firstRest<<min(r.faults-degradedAfter, 10), maxRest)
}

func (r *record) degraded() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.failures < degradedAfter {
		return ""
	}
	return fmt.Sprintf("%d reconciles in a row have failed; the last: %s", r.failures, r.lastError)
}

func (r *record) controller(name string) status.Controller {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := r.controllers[name]
	c.Name = name
	return c
}

func (r *record) entries() []status.Reconcile {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Concat(r.history[r.next:], r.history[:r.next])
}
