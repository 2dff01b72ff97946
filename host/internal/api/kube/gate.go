package kube

import (
	"slices"
	"sync"
	"time"

	"github.com/davit-run/davit/host/internal/api/backoff"
)

const (
	// maxSeats is how many requests may await their answers from a healthy API server. It queues by account, so
	// whatever one plugin sends beyond what it can serve would stand in front of the others' requests.
	maxSeats = 64
	// recovery is how long after its last refusal the API server is taken to be healthy again.
	recovery = 30 * time.Second
	// The retry budget: each success earns a tenth of a retry, and up to ten can be saved.
	retryCost, maxCredit = 10, 100
)

// pauses are the host's own, for refusals that name no wait.
var pauses = backoff.Schedule{First: 100 * time.Millisecond, Longest: 2 * time.Second}

// gate decides when requests go to the API server. It does no I/O, and its callers supply the time.
//
// Requests come in shares, one for each plugin. A share may take any free seat, and may also take a seat that
// is not free while it has less than an equal part. So a busy plugin gets all that nobody else wants, and
// a quiet one never waits for it.
type gate struct {
	mu     sync.Mutex
	shares map[string]*share // those that have a seat or wait for one
	taken  int
	// seats is halved by each refusal, and grows by one for each round of successes.
	seats float64
	// until is the end of the latest pause, and streak counts the pauses that followed each other closely.
	until  time.Time
	streak int
	credit int
}

type share struct {
	taken   int
	waiting []chan struct{}
}

func newGate() *gate { return &gate{shares: map[string]*share{}, seats: maxSeats, credit: maxCredit} }

// ask returns a channel that is closed once the request has a seat. It must be handed to leave either way.
func (g *gate) ask(name string) chan struct{} {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.shares[name] == nil {
		g.shares[name] = &share{}
	}
	seat := make(chan struct{})
	g.shares[name].waiting = append(g.shares[name].waiting, seat)
	g.grant()
	return seat
}

func (g *gate) leave(name string, seat chan struct{}) {
	g.mu.Lock()
	defer g.mu.Unlock()
	s := g.shares[name]
	select {
	case <-seat:
		s.taken--
		g.taken--
	default:
		s.waiting = slices.DeleteFunc(s.waiting, func(other chan struct{}) bool { return other == seat })
	}
	if s.taken+len(s.waiting) == 0 {
		delete(g.shares, name)
	}
	g.grant()
}

// grant gives seats to the shares that have the fewest.
func (g *gate) grant() {
	for {
		var next *share
		for _, s := range g.shares {
			if len(s.waiting) > 0 && (next == nil || s.taken < next.taken) {
				next = s
			}
		}
		if next == nil || g.taken >= int(g.seats) && next.taken >= max(1, int(g.seats)/len(g.shares)) {
			return
		}
		close(next.waiting[0])
		next.waiting = next.waiting[1:]
		next.taken++
		g.taken++
	}
}

// pausedUntil returns the time before which nothing may be sent.
func (g *gate) pausedUntil() time.Time {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.until
}

// served takes note of an answer that shows no overload.
func (g *gate) served(now time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.credit = min(g.credit+1, maxCredit)
	g.seats = min(g.seats+1/g.seats, maxSeats)
	if now.Sub(g.until) > recovery {
		g.seats = maxSeats
	}
}

// overloaded takes note of a refusal. asked is its Retry-After, or zero.
func (g *gate) overloaded(now time.Time, asked time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.seats = max(g.seats/2, 1)
	// Only time ends a streak. Successes do not, since a server may well answer reads and refuse every write.
	switch since := now.Sub(g.until); {
	case since > pauses.Longest:
		g.streak = 1
	case since >= 0:
		g.streak++
	case asked == 0:
		return // it was under way when the pause began
	}
	if asked == 0 {
		asked = pauses.After(g.streak)
	}
	if until := now.Add(asked); until.After(g.until) {
		g.until = until
	}
}

// spendRetry reports whether the budget allows a refused request to be sent again.
func (g *gate) spendRetry() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.credit < retryCost {
		return false
	}
	g.credit -= retryCost
	return true
}
