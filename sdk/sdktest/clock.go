package sdktest

import (
	"time"

	"github.com/davit-run/davit/sdk/internal/native"
)

// Advance waits until the plugin is idle, moves its clock forward in one step, and waits until it is
// idle again. Requeues, retries, delayed keys and resyncs that have fallen due run once, at the new time.
//
// sdk.Now follows the clock in both modes, and time.Now only in Wasm. The API server keeps the real
// time, so the creationTimestamp of an object that is made afterwards lies in the plugin's past.
func (h *Harness) Advance(d time.Duration) {
	h.t.Helper()
	if d < 0 {
		h.t.Fatalf("sdktest: the clock cannot go back by %v", -d)
	}
	h.ahead += d
	if h.host != nil {
		h.Idle()
		h.host.AdvanceClock(d)
		h.Idle()
	}
}

func (*nativeGuest) AdvanceClock(d time.Duration) { native.ClockAhead.Add(int64(d)) }

// Now returns the time that the plugin sees.
func (h *Harness) Now() time.Time { return time.Now().Add(h.ahead) }
