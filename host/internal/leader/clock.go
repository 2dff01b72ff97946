package leader

import "time"

// instant is a reading of two clocks, because neither is enough: the monotonic clock stands still
// while the machine is suspended, and the wall clock can be set back.
type instant struct {
	monotonic, wall time.Duration
}

var origin = time.Now()

func now() instant {
	t := time.Now()
	return instant{monotonic: t.Sub(origin), wall: time.Duration(t.UnixNano())}
}

// atMostSince is the time since start by the clock that has run further. A holder counts with it.
func (i instant) atMostSince(start instant) time.Duration {
	return max(i.monotonic-start.monotonic, i.wall-start.wall)
}

// atLeastSince is the time that has certainly passed since start. A rival counts with it.
func (i instant) atLeastSince(start instant) time.Duration {
	return i.monotonic - start.monotonic
}

// timing derives every period from the lease's duration.
type timing time.Duration

// validity is how long a renewal entitles its sender to write, counted from before it was sent. The
// rest of the lease is the margin for requests in flight and for clocks that run at different rates.
func (t timing) validity() time.Duration { return time.Duration(t) * 4 / 5 }

func (t timing) renewal() time.Duration { return time.Duration(t) / 5 }
func (t timing) retry() time.Duration   { return min(time.Duration(t)/20, time.Second) }
func (t timing) request() time.Duration { return time.Duration(t) * 2 / 5 }

// published is the duration that rivals are told to wait. A Lease holds whole seconds.
func (t timing) published() time.Duration {
	return (time.Duration(t) + time.Second - 1).Truncate(time.Second)
}
