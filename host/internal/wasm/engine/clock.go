package engine

import "time"

// epoch is the zero of the guests' monotonic clock, at which Go's runtime refuses to start.
var epoch = time.Now().Add(-time.Second)

// AdvanceClock moves the clocks of all guests forward. It is for tests.
func (e *Engine) AdvanceClock(d time.Duration) { e.ahead.Add(int64(d)) }

func (e *Engine) walltime() (sec int64, nsec int32) {
	now := time.Now().Add(time.Duration(e.ahead.Load()))
	return now.Unix(), int32(now.Nanosecond())
}

func (e *Engine) nanotime() int64 { return int64(time.Since(epoch)) + e.ahead.Load() }
