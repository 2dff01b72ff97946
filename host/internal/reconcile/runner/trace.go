package runner

import (
	"cmp"
	"strings"

	"go.opentelemetry.io/otel/attribute"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/call/session"
)

func (c *reconcile) startSpan() {
	if c.session.Tracer == nil {
		return
	}
	w := c.work
	causes := make([]string, len(w.Causes))
	for i, cause := range w.Causes {
		causes[i] = string(cause.Type)
		if cause.Key != (abi.Key{}) {
			causes[i] += " " + cause.Key.String()
		}
	}
	c.session.StartSpan("reconcile "+c.plugin.name+"/"+w.Controller, nil, append(session.KeyAttributes(w.Key),
		attribute.String("davit.controller", w.Controller), attribute.StringSlice("davit.causes", causes),
		attribute.Float64("davit.queue.seconds", w.Waited.Seconds()), attribute.Int64("davit.term", int64(c.term.Number())))...)
}

func (c *reconcile) endSpan() {
	if c.session.Tracer == nil {
		return
	}
	var failure string
	if !succeeded(c.result.Outcome) {
		failure, _, _ = strings.Cut(c.result.Message, "\n")
		failure = cmp.Or(failure, string(c.result.Outcome))
	}
	c.session.EndSpan(failure, attribute.String("davit.outcome", string(c.result.Outcome)), attribute.Bool("davit.fault", c.faulted))
}
