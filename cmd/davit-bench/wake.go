package main

import (
	"context"
	"time"
)

// measureWake times an edit's answer from a plugin that was unloaded, and then from the same plugin in
// memory. Only here is a default changed: the idle timeout, to shorten the wait.
func (b *bench) measureWake(ctx context.Context) error {
	c, err := b.withPods(ctx, b.Pods)
	if err != nil {
		return err
	}
	p, err := b.start(ctx, c, launch{side: davit, controllers: podControllers(1), flags: []string{"--idle-timeout", "500ms"}})
	if err != nil {
		return err
	}
	defer p.kill()
	if err := p.awaitPass(ctx, b.Pods); err != nil {
		return err
	}
	probe, err := b.newProbe(ctx)
	if err != nil {
		return err
	}
	defer probe.Stop()
	return b.alternate(ctx, "Waking", []side{davit}, func(ctx context.Context, _ side, _ int) error {
		err := poll(ctx, 100*time.Millisecond, func() (bool, error) {
			loaded, err := p.metric(ctx, "davit_guest_loaded", nil)
			return loaded == 0, err
		})
		if err != nil {
			return err
		}
		if err := sleep(ctx, 1500*time.Millisecond); err != nil { // the host returns the memory after a second
			return err
		}
		for _, state := range []side{davit, loaded} {
			if err := b.timeAnswer(ctx, state, p, probe); err != nil {
				return err
			}
		}
		return nil
	})
}

func (b *bench) timeAnswer(ctx context.Context, s side, p *process, probe *probe) error {
	before, err := usageOf(p)
	if err != nil {
		return err
	}
	took, err := probe.roundTrip(ctx)
	if err != nil {
		return err
	}
	if err := sleep(ctx, 100*time.Millisecond); err != nil { // the reconcile ends after its write
		return err
	}
	after, err := usageOf(p)
	if err != nil {
		return err
	}
	b.record("wake.time", s, took.Seconds())
	b.record("wake.cpu", s, after.cpu-before.cpu)
	return nil
}
