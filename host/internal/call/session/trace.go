package session

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"net/http"
	"net/url"
	"slices"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/api/kube"
)

// maxCallSpans keeps one invocation from filling the exporter's queue, which all plugins share.
const maxCallSpans = 500

// StartSpan begins the span of the session, whose Tracer must be set. parent holds the headers of the request
// that led to it, or is nil.
func (s *Session) StartSpan(name string, parent http.Header, attrs ...attribute.KeyValue) {
	ctx, kind := context.Background(), trace.SpanKindInternal
	if parent != nil {
		ctx, kind = s.Tracer.Extract(ctx, propagation.HeaderCarrier(parent)), trace.SpanKindServer
	}
	attrs = append(attrs, attribute.String("davit.plugin", s.Plugin))
	_, s.span = s.Tracer.Start(ctx, name, trace.WithSpanKind(kind), trace.WithAttributes(attrs...))
	s.Caller.Trace = func(ctx context.Context, h http.Header) { s.Tracer.Inject(ctx, propagation.HeaderCarrier(h)) }
}

// EndSpan ends what StartSpan began. failure is empty if the invocation succeeded.
func (s *Session) EndSpan(failure string, attrs ...attribute.KeyValue) {
	s.span.SetAttributes(append(attrs, attribute.Int("davit.calls", s.calls))...)
	if failure != "" {
		s.span.SetStatus(codes.Error, s.Redactor.Clean(failure, MaxText))
	}
	s.span.End()
}

// LogAttrs returns what the host adds to each log line of the session.
func (s *Session) LogAttrs() []slog.Attr {
	if s.span == nil {
		return s.attrs()
	}
	id := s.span.SpanContext()
	return append(s.attrs(), slog.String("trace_id", id.TraceID().String()), slog.String("span_id", id.SpanID().String()))
}

// KeyAttributes describes an object or a key on a span.
func KeyAttributes(key abi.Key) []attribute.KeyValue {
	return slices.DeleteFunc([]attribute.KeyValue{
		attribute.String("davit.key.api_version", key.APIVersion), attribute.String("davit.key.kind", key.Kind),
		attribute.String("davit.key.namespace", key.Namespace), attribute.String("davit.key.name", key.Name),
	}, func(a attribute.KeyValue) bool { return a.Value.AsString() == "" })
}

// dispatchTraced gives a call a span. That of an http request lasts as long as the request, however often it is awaited.
func (s *Session) dispatchTraced(ctx context.Context, c *abi.Call) ([]byte, error) {
	if c.HTTP != nil || c.Await != nil {
		return s.dispatch(ctx, c)
	}
	ctx, span := s.startCall(ctx, c)
	reply, err := s.dispatch(ctx, c)
	span.end(nil, err)
	return reply, err
}

// callSpan is the span of one call. Nil stands for none.
type callSpan struct{ span trace.Span }

func (s *Session) startCall(ctx context.Context, c *abi.Call) (context.Context, *callSpan) {
	s.calls++
	if s.span == nil || s.calls > maxCallSpans || !s.span.IsRecording() {
		return ctx, nil
	}
	name, kind, attrs := describe(c)
	for i, a := range attrs {
		attrs[i] = a.Key.String(s.Redactor.Clean(a.Value.AsString(), MaxText))
	}
	ctx, span := s.Tracer.Start(ctx, name, trace.WithSpanKind(kind), trace.WithAttributes(attrs...))
	return ctx, &callSpan{span}
}

// end shows a failure only as its code, since the API server's messages quote from bodies.
func (c *callSpan) end(response *abi.HTTPResponse, err error) {
	if c == nil {
		return
	}
	defer c.span.End()
	switch {
	case err != nil:
		code := kube.AsError(err).Code
		c.span.SetAttributes(attribute.String("error.type", string(code)))
		if code != abi.CodeNotFound { // which is an ordinary answer
			c.span.SetStatus(codes.Error, string(code))
		}
	case response != nil:
		c.span.SetAttributes(attribute.Int("http.response.status_code", response.Status))
		if response.Status >= http.StatusBadRequest {
			c.span.SetStatus(codes.Error, "")
		}
	}
}

// describe returns a call's operation and what it is about: never a body, a selector, a header, or a URL's path or query.
func describe(c *abi.Call) (name string, kind trace.SpanKind, attrs []attribute.KeyValue) {
	about := func(name string, key abi.Key, subresource string) (string, trace.SpanKind, []attribute.KeyValue) {
		attrs := KeyAttributes(key)
		if subresource != "" {
			attrs = append(attrs, attribute.String("davit.subresource", subresource))
		}
		return name, trace.SpanKindClient, attrs
	}
	for verb, w := range map[string]*abi.Write{"create": c.Create, "update": c.Update, "patch": c.Patch, "apply": c.Apply, "delete": c.Delete} {
		if w != nil {
			return about(verb, w.Key, w.Subresource)
		}
	}
	switch {
	case c.Get != nil:
		return about("get", c.Get.Key, c.Get.Subresource)
	case c.List != nil:
		return about("list", abi.Key{APIVersion: c.List.APIVersion, Kind: c.List.Kind, Namespace: c.List.Namespace}, "")
	case c.Event != nil:
		return about("event", c.Event.Key, "")
	case c.HTTP != nil:
		attrs = append(attrs, attribute.String("http.request.method", cmp.Or(c.HTTP.Method, http.MethodGet)))
		if target, err := url.Parse(c.HTTP.URL); err == nil {
			attrs = append(attrs, attribute.String("server.address", target.Hostname()))
		}
		return "http", trace.SpanKindClient, attrs
	case c.Watch != nil:
		return "watch", trace.SpanKindInternal, KeyAttributes(abi.Key{APIVersion: c.Watch.APIVersion, Kind: c.Watch.Kind})
	case c.Enqueue != nil:
		return "enqueue", trace.SpanKindInternal, KeyAttributes(c.Enqueue.Key)
	case c.Unwatch != nil:
		return "unwatch", trace.SpanKindInternal, nil
	case c.Log != nil:
		return "log", trace.SpanKindInternal, nil
	case c.Metric != nil:
		return "metric", trace.SpanKindInternal, nil
	}
	return "call", trace.SpanKindInternal, nil
}

// passTrace adds the trace's context to an http call, except for headers that the plugin has set itself.
func (s *Session) passTrace(ctx context.Context, request *abi.HTTP) {
	if s.span == nil {
		return
	}
	added := http.Header{}
	s.Caller.Trace(ctx, added)
	for name := range request.Headers {
		added.Del(name)
	}
	maps.Copy(added, request.Headers)
	request.Headers = added
}
