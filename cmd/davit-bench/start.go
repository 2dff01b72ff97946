package main

import (
	"context"
	"time"
)

// retrySpread is the mean time between a controller-runtime standby's attempts at the Lease. How long it
// takes to notice a release depends on when in that time it comes, so the runs are spread evenly over it.
const retrySpread = 3200 * time.Millisecond

// coldStart starts a process and waits until it has reconciled every Pod. It records the results as
// prefix.time, prefix.cpu and prefix.memory.
func (b *bench) coldStart(ctx context.Context, prefix string, l launch) (*process, error) {
	p, err := b.start(ctx, b.cluster, l)
	if err != nil {
		return nil, err
	}
	var u usage
	err = p.awaitPass(ctx, b.cluster.pods)
	took := time.Since(p.started)
	if err == nil {
		u, err = usageOf(p)
	}
	if err != nil {
		p.kill()
		return nil, err
	}
	b.record(prefix+".time", l.side, took.Seconds())
	b.record(prefix+".cpu", l.side, u.cpu)
	b.record(prefix+".memory", l.side, u.peak)
	return p, nil
}

// measureFewPods gives the small end of growth with objects.
func (b *bench) measureFewPods(ctx context.Context) error {
	if _, err := b.withPods(ctx, b.fewPods()); err != nil {
		return err
	}
	return b.alternate(ctx, "Few Pods", []side{davit, baseline}, func(ctx context.Context, s side, _ int) error {
		p, err := b.coldStart(ctx, "fewPods", launch{side: s, controllers: podControllers(1)})
		if err == nil {
			p.kill()
		}
		return err
	})
}

// measureStart follows one controller through a cold start, a failover and an upgrade.
func (b *bench) measureStart(ctx context.Context) error {
	if _, err := b.withPods(ctx, b.Pods); err != nil {
		return err
	}
	return b.alternate(ctx, "Start, failover and upgrade", []side{davit, baseline, stripped, warm}, func(ctx context.Context, s side, run int) error {
		leader, err := b.coldStart(ctx, "start", launch{side: s, controllers: podControllers(1)})
		if err != nil {
			return err
		}
		defer leader.kill()
		if s == stripped {
			return nil
		}
		standby, err := b.start(ctx, b.cluster, leader.launch)
		if err != nil {
			return err
		}
		defer standby.kill()
		if err := b.failover(ctx, leader, standby, retrySpread*time.Duration(run)/time.Duration(b.Runs)); err != nil || s == warm {
			return err
		}
		if err := standby.awaitPass(ctx, b.Pods); err != nil {
			return err
		}
		return b.upgrade(ctx, standby)
	})
}

func (b *bench) failover(ctx context.Context, leader, standby *process, delay time.Duration) error {
	if err := standby.awaitReady(ctx); err != nil {
		return err
	}
	if err := sleep(ctx, retrySpread/time.Duration(2*max(b.Runs, 5))+delay); err != nil {
		return err
	}
	before, err := usageOf(standby)
	if err != nil {
		return err
	}
	signalled := time.Now()
	if err := leader.terminate(ctx); err != nil {
		return err
	}
	first, err := standby.awaitFirst(ctx, standby.controllers[0])
	if err != nil {
		return err
	}
	after, err := usageOf(standby)
	if err != nil {
		return err
	}
	b.record("failover.time", leader.side, first.Sub(signalled).Seconds())
	b.record("failover.cpu", leader.side, after.cpu-before.cpu)
	return nil
}
