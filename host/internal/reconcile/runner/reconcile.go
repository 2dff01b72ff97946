package runner

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/cache/store"
	"github.com/davit-run/davit/host/internal/call/message"
	"github.com/davit-run/davit/host/internal/call/session"
	"github.com/davit-run/davit/host/internal/observe/status"
	"github.com/davit-run/davit/host/internal/observe/telemetry"
	"github.com/davit-run/davit/host/internal/reconcile/queue"
)

// reconcile is one run of a key. It is the session.Key of its session.
type reconcile struct {
	*run
	work       *queue.Work
	version    *version
	controller *controller
	session    *session.Session
	rehearsal  Rehearsal
	// unrecorded holds the kinds that were read while no readers watch could take note.
	unrecorded map[string]bool

	end abi.EndReason
	// gone says that the key names an object, and the request had none.
	gone   bool
	result abi.Result
	// waiting says that the guest was not called, because the host cannot tell what became of the object.
	// faulted says that it did not come back with a result.
	waiting, faulted bool
}

// reconcile runs a key once, and returns the next that may run, if any.
func (r *run) reconcile(w *queue.Work) *queue.Work {
	r.plugin.runner.clock.RLock()
	defer r.plugin.runner.clock.RUnlock()
	r.mu.Lock()
	v := r.current
	v.reconciles.Add(1)
	r.mu.Unlock()
	defer v.reconciles.Done()

	c := &reconcile{run: r, work: w, version: v, controller: v.controllers[w.Controller]}
	skip := c.controller == nil || r.queue.Dropped(w)
	if rehearse := r.plugin.runner.opts.Rehearse; rehearse != nil && !skip {
		c.rehearsal = rehearse(w)
		skip = c.rehearsal == nil
	}
	if skip {
		return r.queue.Continue(w, queue.Result{Outcome: abi.OutcomeDone})
	}
	c.session = v.calls.Open(c.controller.reader, c.attrs)
	c.session.Caller.Share, c.session.Caller.Rate, c.session.Caller.Interrupted = r.plugin.name, v.rate, r.guests.Done()
	started := time.Now()
	c.startSpan()
	c.invoke()
	c.session.Close()
	took := time.Since(started)
	// Before it is cut into lines, since a Secret can have several.
	c.result.Message = c.session.Redactor.Clean(c.result.Message, 2*maxFaultText)
	c.endSpan()
	if c.rehearsal != nil {
		c.endRehearsal()
		return nil
	}
	r.term.noteUnknown(c.session.Unknown)

	r.mu.Lock()
	switch {
	case r.queue.Dropped(w):
		r.current.table.Keep(w.ID, 0)
	case succeeded(c.result.Outcome):
		r.current.table.Keep(w.ID, w.Number)
	}
	if c.result.Replay && r.current == v {
		v.table.Start(r.queue)
		r.askReview()
	}
	r.mu.Unlock()
	defer c.log()
	return r.queue.Continue(w, queue.Result{
		Outcome: c.result.Outcome, After: millis(c.result.AfterMillis), Backoff: c.controller.backoff,
		Waiting: c.waiting, Pause: c.session.Pause,
		// The key is still running then, so whoever sees the queue empty also sees the record.
		Then: func(next time.Time) { c.record(started, took, next) },
	})
}

func succeeded(o abi.Outcome) bool { return o == abi.OutcomeDone || o == abi.OutcomeRequeue }

var requestBuffers = sync.Pool{New: func() any { return new([]byte) }}

// invoke finds the key's object and calls the guest.
func (c *reconcile) invoke() {
	w, fields := c.work, c.controller.fields
	s, err := c.version.table.Subject(c.session.Context(c.guests), c.controller.reader, w, fields.NeedBody(), c.version.calls.Timeout)
	if err != nil {
		c.result, c.waiting = abi.Result{Outcome: abi.OutcomeRetry, Message: "waiting to read the key's object: " + err.Error()}, true
		return
	}
	if c.queue.Dropped(w) { // its watch has just ended, so the search may have missed that one
		c.result.Outcome = abi.OutcomeDone
		return
	}
	c.end, c.gone = s.End, s.Object == nil && w.Key.Kind != ""
	c.session.Redactor.Saw(s.Object)
	c.session.Redactor.Saw(s.Last)
	c.session.Reconcile = &session.Reconcile{
		Key: c, Author: store.Author{Plugin: c.plugin.name, Controller: w.Controller, Key: w.Key}, Causes: w.Causes,
		Object: s.Object, Last: s.Last, Fields: fields, OnSavedApply: c.controller.metrics.Applies.Inc, Rehearsal: c.rehearsal,
	}
	buffer := requestBuffers.Get().(*[]byte)
	defer requestBuffers.Put(buffer)
	head := abi.Request{Controller: w.Controller, Key: w.Key, Causes: w.Causes, TimeoutMillis: c.version.calls.Timeout.Milliseconds()}
	if c.version.response.Stateful {
		c.version.alone.Lock()
		defer c.version.alone.Unlock()
		c.version.turn++
		head.Turn = c.version.turn
	}
	*buffer = message.AppendRequest((*buffer)[:0], head, abi.End{Reason: s.End, Stale: s.Stale}, s.Last, s.Object, fields)
	if len(*buffer) > abi.MaxHostMessage {
		c.result = abi.Result{Outcome: abi.OutcomeTerminal, Message: fmt.Sprintf("the object is larger than %d MiB; give the controller fields", abi.MaxHostMessage>>20)}
		return
	}
	output, err := c.version.guest.Invoke(c.guests, abi.ExportReconcile, *buffer, c.session.Call)
	if err == nil {
		c.result, err = message.DecodeResult(output)
	}
	if err != nil {
		c.result, c.faulted = abi.Result{Outcome: abi.OutcomeRetry, Message: err.Error()}, c.guests.Err() == nil
	}
}

// record adds the reconcile to the plugin's history and metrics.
func (c *reconcile) record(started time.Time, took time.Duration, next time.Time) {
	cause, _, _ := strings.Cut(c.result.Message, "\n")
	c.plugin.record.add(status.Reconcile{
		Plugin: c.plugin.name, Controller: c.work.Controller, Key: c.work.Key, Term: c.term.Number(), Started: started, Seconds: took.Seconds(),
		Causes: c.work.Causes, End: c.end, Writes: c.session.Writes, HTTP: c.session.Fetches, Warnings: c.session.Warnings,
		Outcome: c.result.Outcome, Message: c.session.Redactor.Clean(cause, session.MaxText), Next: next,
	}, succeeded(c.result.Outcome) && !c.gone)
	switch {
	case !c.faulted && !c.waiting && c.guests.Err() == nil, c.faulted && took >= c.session.Timeout && c.session.MostlyWaited(took):
		c.version.probation.Load().reconciled(c.work.ID, "")
	case c.faulted:
		c.version.probation.Load().reconciled(c.work.ID, c.session.Redactor.Clean(cause, session.MaxText))
	}
	label := string(c.result.Outcome)
	if c.faulted {
		label = telemetry.ResultFault
	}
	c.controller.metrics.Reconciled(label, took)
}

func (c *reconcile) attrs() []slog.Attr {
	return []slog.Attr{slog.String("controller", c.work.Controller), slog.String("key", c.work.Key.String()), slog.Uint64("term", c.term.Number())}
}

// log writes a line about the reconcile, within the plugin's own rate.
func (c *reconcile) log() {
	ctx, log, result := context.Background(), c.plugin.log, c.result
	if succeeded(result.Outcome) && !log.Enabled(ctx, slog.LevelDebug) {
		return
	}
	line := abi.Log{Level: "error", Message: "reconcile failed", Attrs: map[string]string{"outcome": string(result.Outcome), "error": result.Message}}
	switch {
	case succeeded(result.Outcome):
		line.Level, line.Message = "debug", "reconciled"
		delete(line.Attrs, "error")
	case c.guests.Err() != nil:
		line.Level, line.Message = "info", "reconcile interrupted"
	case c.waiting:
		line.Level, line.Message = "info", "key is waiting"
	case c.faulted:
		line.Attrs["error"], line.Attrs["stack"], _ = strings.Cut(result.Message, "\n")
	}
	_ = log.Write(ctx, c.session.Redactor, &line, c.session.LogAttrs()...) // the log counts what it drops
}
