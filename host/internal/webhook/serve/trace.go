package serve

import (
	"net/http"

	"go.opentelemetry.io/otel/attribute"

	"github.com/davit-run/davit/host/internal/call/session"
)

// startSpan continues the API server's trace, if the headers of the review name one.
func (r *request) startSpan(header http.Header) {
	if r.session.Tracer != nil {
		attrs := append(session.KeyAttributes(r.entry.Key), attribute.String("davit.webhook", r.hook.Name))
		r.session.StartSpan(string(r.hook.Type)+" "+r.version.Plugin+"/"+r.hook.Name, header, attrs...)
	}
}

// endSpan leaves out the text of a refusal, which may quote from the object.
func (r *request) endSpan(failed bool) {
	if r.session.Tracer == nil {
		return
	}
	attrs := []attribute.KeyValue{attribute.String("davit.outcome", r.entry.Result), attribute.Float64("davit.queue.seconds", r.waited.Seconds())}
	if r.entry.Operation != "" {
		attrs = append(attrs, attribute.String("davit.operation", string(r.entry.Operation)), attribute.Bool("davit.dry_run", r.entry.DryRun))
	}
	var failure string
	if failed {
		failure = r.entry.Message
	}
	r.session.EndSpan(failure, attrs...)
}
