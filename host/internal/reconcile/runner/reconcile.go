package runner

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/observe/status"
	"github.com/davit-run/davit/host/internal/observe/telemetry"
	"github.com/davit-run/davit/host/internal/reconcile/queue"
	"github.com/davit-run/davit/host/internal/reconcile/watch"
)

const (
	maxFaultText   = 16 << 10
	maxMessageText = 1 << 10
)

// pass is one reconcile.
type pass struct {
	run        *run
	version    *version
	controller *controller
	reader     watch.Reader
	subject    watch.Subject

	// mu serialises calls, which only a natively linked plugin can make at once.
	mu sync.Mutex
	// seen holds the versions of objects that the guest has read.
	seen map[sighted]sighting
	// unrecorded holds the kinds that were read while no readers watch could take note.
	unrecorded map[string]bool
	writes     []status.Write
	hold       time.Duration
	// replaced says that the reconcile deleted its own object, and so is free to make another.
	replaced bool
}

// work runs a key once.
func (r *run) work(w *queue.Work) {
	r.mu.Lock()
	v := r.version
	v.reconciles.Add(1)
	r.mu.Unlock()
	defer v.reconciles.Done()

	p := &pass{run: r, version: v, controller: v.controllers[w.Controller], reader: watch.Reader{Table: v.table, ID: w.ID, Pass: r.passes.Add(1)}}
	if p.controller == nil || r.queue.Dropped(w) {
		r.queue.Done(w, queue.Result{Outcome: abi.OutcomeTerminal})
		return
	}
	started := time.Now()
	result, faulted := p.reconcile(w)
	took := time.Since(started)

	r.mu.Lock()
	switch {
	case r.queue.Dropped(w):
		r.keep(w.ID, 0)
	case succeeded(result.Outcome):
		r.keep(w.ID, p.reader.Pass)
	}
	r.mu.Unlock()
	// The key is still running, so whoever sees the queue empty also sees the record.
	r.queue.Done(w, queue.Result{Outcome: result.Outcome, After: millis(result.AfterMillis), Hold: p.hold, Then: func(next time.Time) {
		cause, _, _ := strings.Cut(result.Message, "\n")
		r.plugin.record.add(status.Reconcile{
			Plugin: r.plugin.name, Controller: w.Controller, Key: w.Key, Term: r.term.Number(), Started: started, Seconds: took.Seconds(),
			Causes: w.Causes, End: p.subject.End, Writes: p.writes, Outcome: result.Outcome, Message: v.redactor.Clean(cause, maxMessageText), Next: next,
		}, faulted)
		label := string(result.Outcome)
		if faulted {
			label = telemetry.ResultFault
		}
		p.controller.metrics.Reconciled(label, took)
	}})
	if rest := r.plugin.record.rest(); faulted && rest > 0 {
		r.queue.Pause(rest)
	}
	p.report(result, faulted)
}

func succeeded(o abi.Outcome) bool { return o == abi.OutcomeDone || o == abi.OutcomeRequeue }

var requestBuffers = sync.Pool{New: func() any { return new([]byte) }}

// reconcile calls the guest. faulted says that it did not come back with a result.
func (p *pass) reconcile(w *queue.Work) (result abi.Result, faulted bool) {
	ctx := p.run.guests
	buffer := requestBuffers.Get().(*[]byte)
	defer requestBuffers.Put(buffer)
	var err error
	if p.subject, err = p.reader.Subject(ctx, w.End, p.controller.fields.NeedBody(), p.version.spec.Limits.CallTimeout()); err != nil {
		return abi.Result{Outcome: abi.OutcomeRetry, Message: "reading the key's object: " + err.Error()}, false
	}
	if *buffer = appendRequest((*buffer)[:0], w, p.subject, p.controller.fields); len(*buffer) > abi.MaxHostMessage {
		return abi.Result{Outcome: abi.OutcomeTerminal, Message: fmt.Sprintf("the object is larger than %d MiB; give the controller fields", abi.MaxHostMessage>>20)}, false
	}
	output, err := p.version.guest.Invoke(ctx, abi.ExportReconcile, *buffer, p.call)
	if err == nil {
		result, err = decodeResult(output)
	}
	if err != nil {
		return abi.Result{Outcome: abi.OutcomeRetry, Message: err.Error()}, ctx.Err() == nil
	}
	return result, false
}

func (p *pass) attrs() []slog.Attr {
	return []slog.Attr{slog.String("controller", p.reader.ID.Controller), slog.String("key", p.reader.ID.Key.String()), slog.Uint64("term", p.run.term.Number())}
}

// report logs a reconcile, within the plugin's own rate.
func (p *pass) report(result abi.Result, faulted bool) {
	ctx, log := context.Background(), p.run.plugin.log
	if succeeded(result.Outcome) && !log.Enabled(ctx, slog.LevelDebug) {
		return
	}
	line := abi.Log{Level: "error", Message: "reconcile failed", Attrs: map[string]string{"outcome": string(result.Outcome), "error": result.Message}}
	switch {
	case succeeded(result.Outcome):
		line.Level, line.Message = "debug", "reconciled"
		delete(line.Attrs, "error")
	case p.run.guests.Err() != nil:
		line.Level, line.Message = "info", "reconcile interrupted"
	case faulted:
		line.Attrs["error"], line.Attrs["stack"], _ = strings.Cut(result.Message, "\n")
	}
	_ = log.Write(ctx, p.version.redactor, &line, p.attrs()...) // the log counts what it drops
}
