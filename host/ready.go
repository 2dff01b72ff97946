package host

import (
	"errors"
	"sync"
	"time"
)

// warmUpLimit keeps a plugin that never finishes loading from blocking a rollout. It is half of a
// Deployment's default progress deadline.
const warmUpLimit = 5 * time.Minute

// readiness is reached once, and lasts until shutdown: a later reload or outage is no reason to
// take a host out of service.
type readiness struct {
	mu             sync.Mutex
	connected      time.Time
	warm, stopping bool
}

func (r *readiness) begin() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.connected = time.Now()
}

func (r *readiness) end() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stopping = true
}

// check returns why the host is not ready. cold is why it is not warm at this moment.
func (r *readiness) check(now time.Time, cold error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.warm = r.warm || cold == nil || !r.connected.IsZero() && now.Sub(r.connected) > warmUpLimit
	switch {
	case r.stopping:
		return errors.New("shutting down")
	case r.warm:
		return nil
	}
	return cold
}

func (h *Host) ready() error {
	cold := h.contact.err()
	if cold == nil {
		cold = h.supervisor.Warm()
	}
	return h.readiness.check(time.Now(), cold)
}
