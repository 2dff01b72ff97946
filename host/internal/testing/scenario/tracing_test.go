package scenario

import (
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	otlp "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/load/manifest"
	"github.com/davit-run/davit/host/internal/testing/hosttest"
)

// The tests of tracing set variables, so they are not parallel.

// traces is an OTLP collector.
type traces struct {
	collector.UnimplementedTraceServiceServer
	mu    sync.Mutex
	spans []span
	text  string
}

type span struct{ *otlp.Span }

func (s span) attr(name string) string {
	for _, a := range s.Attributes {
		if a.Key == name {
			return a.Value.String()
		}
	}
	return ""
}

func (s span) traceparent() string { return fmt.Sprintf("00-%x-%x-01", s.TraceId, s.SpanId) }

func (c *traces) Export(_ context.Context, r *collector.ExportTraceServiceRequest) (*collector.ExportTraceServiceResponse, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.text += r.String()
	for _, s := range r.ResourceSpans[0].ScopeSpans[0].Spans {
		c.spans = append(c.spans, span{s})
	}
	return &collector.ExportTraceServiceResponse{}, nil
}

// collect starts a collector, and points the variables at it.
func collect(t *testing.T, protocol string) *traces {
	c := &traces{}
	t.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
	t.Setenv("OTEL_BSP_MAX_QUEUE_SIZE", "10000")
	if protocol == "grpc" {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		hosttest.Must(t, err)
		server := grpc.NewServer()
		collector.RegisterTraceServiceServer(server, c)
		var serving sync.WaitGroup
		serving.Go(func() { _ = server.Serve(listener) })
		t.Cleanup(serving.Wait)
		t.Cleanup(server.Stop)
		t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://"+listener.Addr().String())
		return c
	}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		request := &collector.ExportTraceServiceRequest{}
		if err := proto.Unmarshal(body, request); err != nil {
			t.Error(err)
		}
		_, _ = c.Export(r.Context(), request)
	}))
	t.Cleanup(server.Close)
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.URL)
	return c
}

// find returns the first span whose name starts so, with an attribute that holds the text.
func (c *traces) find(t *testing.T, name, attr, text string) span {
	t.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	i := slices.IndexFunc(c.spans, func(s span) bool { return strings.HasPrefix(s.Name, name) && strings.Contains(s.attr(attr), text) })
	if i < 0 {
		t.Fatalf("no span %s has %s in %s, among %.3000s", name, text, attr, c.text)
	}
	return c.spans[i]
}

func (c *traces) children(parent span) []span {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(c.spans), func(s span) bool { return !slices.Equal(s.ParentSpanId, parent.SpanId) })
}

// parents records the header traceparent of requests, by method and path.
type parents struct {
	sync.Map
	next http.RoundTripper
}

func (p *parents) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	p.Store(r.Method+" "+r.URL.Path, strings.Join(r.Header.Values("Traceparent"), " "))
}

func (p *parents) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method == http.MethodPost {
		p.ServeHTTP(nil, r)
	}
	return p.next.RoundTrip(r)
}

func (p *parents) of(request string) string {
	header, _ := p.Load(request)
	return fmt.Sprint(header)
}

func TestAReconcileIsASpanWithAChildForEachCall(t *testing.T) {
	c, e, seen := collect(t, ""), hosttest.New(t), &parents{}
	t.Setenv("OTEL_SERVICE_NAME", "renamed")
	outside := httptest.NewServer(seen)
	defer outside.Close()
	cluster := e.Cluster.RESTConfig()
	cluster.Wrap(func(next http.RoundTripper) http.RoundTripper {
		seen.next = next
		return seen
	})
	e.Apply(e.Key("v1", "Secret", "token"), "stringData: {token: private-token}")
	h := e.StartWith(cluster)
	p := h.Load(hosttest.Script{Spec: manifest.Spec{HTTP: manifest.HTTP{Allow: []string{outside.URL}}}})

	pass := p.Begin(job)
	succeeds(t, pass.Get(e.Key("v1", "Secret", "token")))
	fails(t, pass.Get(e.ConfigMap("private-token")), abi.CodeNotFound)
	succeeds(t, pass.Write("create", e.ConfigMap("made"), "data: {a: private-body}"))
	pass.Write("patch", e.ConfigMap("made"), "data: {private-body!: a}")
	succeeds(t, fetch(pass, outside.URL+"/private-path?private-query"))
	succeeds(t, pass.Call(abi.Call{HTTP: &abi.HTTP{URL: outside.URL + "/own", Headers: map[string][]string{"traceparent": {"own"}}}}))
	succeeds(t, pass.Call(abi.Call{Log: &abi.Log{Message: "hello", Attrs: map[string]string{"trace_id": "forged"}}}))
	pass.End(abi.Result{Outcome: abi.OutcomeTerminal, Message: "cannot use private-token"})
	p.Do(abi.Key{Name: "busy"}, func(pass *hosttest.Pass) {
		pass.Repeat(600, abi.Call{Unwatch: &abi.Unwatch{Name: "none"}})
	})
	h.Idle()
	h.Stop()

	root := c.find(t, "reconcile puppet/", "davit.key.name", job.Name)
	contains(t, "the causes", root.attr("davit.causes"), string(abi.CauseEnqueue))
	equal(t, "the failure", root.Status.Message, "cannot use [redacted]")
	var calls []string
	for _, child := range c.children(root) {
		if child.Name != "http" { // as the puppet's own calls are
			calls = append(calls, strings.TrimSpace(child.Name+" "+child.Status.GetMessage()))
		}
	}
	equal(t, "the calls", strings.Join(calls, ", "), "get, get, create, patch "+string(abi.CodeInvalid)+", log")
	equal(t, "the API server's parent", seen.of("POST /api/v1/namespaces/"+e.NS+"/configmaps"), c.find(t, "create", "davit.key.name", "made").traceparent())
	fetched := c.find(t, "http", "http.request.method", "GET")
	equal(t, "the HTTP server's parent", seen.of("GET /private-path"), fetched.traceparent())
	contains(t, "the status", fetched.attr("http.response.status_code"), "200")
	equal(t, "a parent that the plugin set", seen.of("GET /own"), "own")
	equal(t, "lines with the trace's ID", strings.Count(h.Log(), " trace_id="+hex.EncodeToString(root.TraceId)), 2)
	contains(t, "the log", h.Log(), "attr.trace_id=forged")
	equal(t, "children of a busy reconcile", len(c.children(c.find(t, "reconcile", "davit.key.name", "busy"))), 500)
	contains(t, "the resource", c.text, `"renamed"`)
	if _, leak, found := strings.Cut(c.text, "private-"); found {
		t.Errorf("a span holds private-%.100s", leak)
	}
}

func TestASpanHasItsTimeInTheQueue(t *testing.T) {
	c, e := collect(t, "grpc"), hosttest.New(t)
	h := e.Start()
	p := h.Load(hosttest.Script{Spec: manifest.Spec{Limits: manifest.Limits{Concurrency: 1}}})
	var least time.Duration
	begun := time.Now()
	p.Do(job, func(pass *hosttest.Pass) {
		succeeds(t, pass.Call(abi.Call{Enqueue: &abi.Enqueue{Key: abi.Key{Name: "next"}}}))
		queued := time.Now()
		pass.List(e.ConfigMap(""), "")
		least = time.Since(queued)
	})
	h.Idle()
	most := time.Since(begun)
	h.Stop()
	var seconds float64
	_, err := fmt.Sscanf(c.find(t, "reconcile", "davit.key.name", "next").attr("davit.queue.seconds"), "double_value:%g", &seconds)
	if err != nil || seconds < least.Seconds() || seconds > most.Seconds() {
		t.Errorf("got %v s, %v; want from %v to %v", seconds, err, least, most)
	}
}

func TestWithTracingOffNothingIsSentOrAdded(t *testing.T) {
	for _, off := range []string{"OTEL_EXPORTER_OTLP_ENDPOINT=", "OTEL_SDK_DISABLED=TRUE", "OTEL_TRACES_EXPORTER=none", "OTEL_TRACES_EXPORTER=zipkin"} {
		t.Run(off, func(t *testing.T) {
			c := collect(t, "")
			name, value, _ := strings.Cut(off, "=")
			t.Setenv(name, value)
			h := hosttest.New(t).Start()
			h.Load(hosttest.Script{}).Do(job, func(*hosttest.Pass) {})
			h.Idle()
			h.Stop()
			equal(t, "spans", c.text, "")
			equal(t, "IDs in the log", strings.Contains(h.Log(), "trace_id"), false)
			equal(t, "a warning", strings.Contains(h.Log(), "must be otlp or none"), value == "zipkin")
		})
	}
}
