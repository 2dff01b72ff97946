package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/procfs"
)

// side is a way to run controllers.
type side string

const (
	davit    side = "davit"
	baseline side = "baseline" // controller-runtime as it comes, a process for each controller
	stripped side = "stripped" // the baseline without managedFields in its cache
	shared   side = "shared"   // the baseline with all controllers in one process
	lean     side = "lean"     // both shared and stripped
	warm     side = "warm"     // the baseline with its cache filled while it stands by
	applying side = "applying" // the baseline with server-side apply
	loaded   side = "loaded"   // Davit with a plugin that is in memory, as against an idle one
)

// trialTimeout ends a run that has got stuck.
const trialTimeout = 10 * time.Minute

// bench holds what the measures share.
type bench struct {
	settings
	progress io.Writer
	started  time.Time
	scratch  string       // removed on close
	cluster  *cluster     // the one with the Pods, once a measure has asked for it
	serial   atomic.Int64 // makes names unique

	mu      sync.Mutex
	samples map[string]map[side][]float64
	facts   facts
}

func newBench(ctx context.Context, s settings, progress io.Writer) (*bench, error) {
	if _, err := procfs.Self(); err != nil {
		return nil, fmt.Errorf("memory and CPU time are read from /proc, so the benchmark needs Linux: %w", err)
	}
	if err := os.MkdirAll(s.out, 0o755); err != nil {
		return nil, fmt.Errorf("-out: %w", err)
	}
	scratch, err := os.MkdirTemp("", "davit-bench-")
	if err != nil {
		return nil, err
	}
	b := &bench{settings: s, progress: progress, started: time.Now(), scratch: scratch, samples: map[string]map[side][]float64{}}
	if b.work == "" {
		b.work = filepath.Join(scratch, "work")
	}
	if err := b.buildPrograms(ctx); err != nil {
		b.close()
		return nil, err
	}
	return b, nil
}

func (b *bench) close() {
	if b.cluster != nil {
		b.cluster.Stop()
	}
	_ = os.RemoveAll(b.scratch) // it is in the system's temporary folder
}

func (b *bench) logf(format string, args ...any) {
	b.mu.Lock()
	defer b.mu.Unlock()
	fmt.Fprintf(b.progress, "%6s  %s\n", time.Since(b.started).Round(time.Second), fmt.Sprintf(format, args...))
}

func (b *bench) unique(prefix string) string { return fmt.Sprint(prefix, "-", b.serial.Add(1)) }

// record adds a sample, in seconds, bytes or a count.
func (b *bench) record(id string, s side, value float64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.samples[id] == nil {
		b.samples[id] = map[side][]float64{}
	}
	b.samples[id][s] = append(b.samples[id][s], value)
}

// alternate runs a trial for each side in turn, once for each run.
func (b *bench) alternate(ctx context.Context, what string, sides []side, trial func(ctx context.Context, s side, run int) error) error {
	for run := range b.Runs {
		for _, s := range sides {
			b.logf("%s: %s, run %d of %d", what, s, run+1, b.Runs)
			ctx, cancel := context.WithTimeout(ctx, trialTimeout)
			err := trial(ctx, s, run)
			cancel()
			if err != nil {
				return fmt.Errorf("%s, run %d: %w", s, run+1, err)
			}
		}
	}
	return nil
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// poll calls done at an interval until it reports true or fails.
func poll(ctx context.Context, interval time.Duration, done func() (bool, error)) error {
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if err := sleep(ctx, interval); err != nil {
			return err
		}
	}
}
