package supervisor

import (
	"context"
	"sync"
	"time"
)

// relay runs tasks one at a time, where each new task makes the last one obsolete.
// It is not safe for concurrent use.
type relay struct {
	owner  *sync.WaitGroup
	cancel context.CancelFunc
	done   chan struct{}
}

// start cancels the last task, and runs task once that has returned. It does not block.
func (r *relay) start(ctx context.Context, task func(context.Context)) {
	if r.cancel != nil {
		r.cancel()
	}
	ctx, cancel := context.WithCancel(ctx)
	last, done := r.done, make(chan struct{})
	r.cancel, r.done = cancel, done
	r.owner.Go(func() {
		defer close(done)
		defer cancel()
		if last != nil {
			<-last
		}
		if ctx.Err() == nil {
			task(ctx)
		}
	})
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
