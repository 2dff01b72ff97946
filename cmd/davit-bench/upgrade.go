package main

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
)

// editInterval is the time between edits during an upgrade, and so the least pause that can show.
const editInterval = 20 * time.Millisecond

// upgrade replaces a running controller while Pods are edited steadily. The pause is the longest time
// between two of the controller's writes, from before the upgrade until every Pod is reconciled again.
func (b *bench) upgrade(ctx context.Context, old *process) error {
	next := fmt.Sprint("next", time.Now().UnixNano()) // so that no compile cache has it
	if old.side == davit {
		if err := b.buildModule(ctx, next); err != nil {
			return err
		}
	}
	probe, err := b.newProbe(ctx)
	if err != nil {
		return err
	}
	defer probe.Stop()
	if _, err := probe.roundTrip(ctx); err != nil {
		return err
	}

	// The same measure with no upgrade shows how much of the pause is the machine's own.
	floor, err := pauseDuring(ctx, probe, func(ctx context.Context) error { return sleep(ctx, time.Duration(b.Edits/2)*editInterval) })
	if err != nil {
		return err
	}
	var current *process
	pause, err := pauseDuring(ctx, probe, func(ctx context.Context) (err error) {
		current, err = b.replace(ctx, old, next)
		return err
	})
	if current != nil {
		current.kill()
	}
	if err != nil {
		return err
	}
	b.record("upgrade.floor", old.side, floor.Seconds())
	b.record("upgrade.pause", old.side, pause.Seconds())
	return nil
}

// pauseDuring edits the probe while action runs, and returns the longest time between two answers.
func pauseDuring(ctx context.Context, probe *probe, action func(context.Context) error) (pause time.Duration, err error) {
	done, lastTag := make(chan struct{}), make(chan string, 1)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		defer close(done)
		return action(ctx)
	})
	group.Go(func() error { return editUntil(ctx, probe, done, lastTag) })
	group.Go(func() (err error) {
		pause, err = longestSilence(ctx, probe, lastTag)
		return err
	})
	err = group.Wait()
	return pause, err
}

// replace swaps Davit's module or restarts the baseline, and waits for the new version's pass over the
// Pods. It returns the process that runs the new version, if one was started, even with an error.
func (b *bench) replace(ctx context.Context, old *process, next string) (*process, error) {
	before, err := usageOf(old)
	if err != nil {
		return nil, err
	}
	p, done, began := old, 0.0, time.Now()
	if old.side == davit {
		done, err = old.reconciles(ctx, true)
		if err != nil {
			return p, err
		}
		err = b.installModule(next, old.pluginDir, old.controllers[0])
	} else {
		if err := old.terminate(ctx); err != nil {
			return p, err
		}
		before = usage{}
		p, err = b.start(ctx, b.cluster, launch{side: old.side, controllers: []string{next}, lease: old.lease})
	}
	if err != nil {
		return p, err
	}
	first, err := p.awaitFirst(ctx, next)
	if err != nil {
		return p, err
	}
	if err := p.awaitReconciles(ctx, done+float64(b.Pods)); err != nil {
		return p, err
	}
	after, err := usageOf(p)
	if err != nil {
		return p, err
	}
	b.record("upgrade.time", old.side, first.Sub(began).Seconds())
	b.record("upgrade.cpu", old.side, after.cpu-before.cpu)
	return p, nil
}

// editUntil edits the probe until stop is closed. It announces its last tag before it sets it.
func editUntil(ctx context.Context, probe *probe, stop <-chan struct{}, lastTag chan<- string) error {
	ticker := time.NewTicker(editInterval)
	defer ticker.Stop()
	for {
		tag := probe.bench.unique("edit")
		select {
		case <-stop:
			lastTag <- tag
			return probe.edit(ctx, tag)
		default:
		}
		if err := probe.edit(ctx, tag); err != nil {
			return err
		}
		<-ticker.C
	}
}

func longestSilence(ctx context.Context, probe *probe, lastTag <-chan string) (longest time.Duration, err error) {
	var last string
	for previous := time.Now(); ; {
		tag, at, err := probe.answer(ctx)
		if err != nil {
			return 0, err
		}
		longest, previous = max(longest, at.Sub(previous)), at
		select {
		case last = <-lastTag:
		default:
		}
		if tag == last {
			return longest, nil
		}
	}
}
