package supervisor

import (
	"context"
	"sync"
)

// latestTask runs tasks one at a time, where each new task makes the last one obsolete.
// It is not safe for concurrent use.
type latestTask struct {
	owner  *sync.WaitGroup
	cancel context.CancelFunc
	done   chan struct{}
}

// start cancels the last task, and runs task once that has returned. It does not block.
func (l *latestTask) start(ctx context.Context, task func(context.Context)) {
	if l.cancel != nil {
		l.cancel()
	}
	ctx, cancel := context.WithCancel(ctx)
	last, done := l.done, make(chan struct{})
	l.cancel, l.done = cancel, done
	l.owner.Go(func() {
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
