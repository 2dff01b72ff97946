package sdk

import (
	"context"
	"errors"
	"fmt"

	"github.com/davit-run/davit/abi"
)

// Event records a Normal Kubernetes Event about the current key, or the object given with [About].
// reason is one CamelCase word. Events are best effort: a failure is logged.
func Event(ctx context.Context, reason, message string, opts ...Option) {
	event(ctx, abi.Event{Reason: reason, Message: message}, opts)
}

// Warning is [Event] with the type Warning.
func Warning(ctx context.Context, reason, message string, opts ...Option) {
	event(ctx, abi.Event{Warning: true, Reason: reason, Message: message}, opts)
}

func event(ctx context.Context, e abi.Event, opts []Option) {
	o, err := applyOptions("Event", useEvent, opts)
	if err == nil && o.about != nil {
		var t tracked
		t, err = track(ctx, o.about)
		if err == nil {
			id := t.id
			e.Key, e.UID = id.Key, id.uid
		}
	}
	if err == nil {
		_, err = call(ctx, "event", &e)
	}
	logDropped(ctx, "Event", e.Reason, err)
}

// Counter names a Prometheus counter, which the host serves as davit_custom_NAME with the label plugin.
//
//	const deletions = sdk.Counter("deletions_total")
//
// The methods of metrics take labels as pairs of name and value. A failure is logged.
type Counter string

// Add adds n, which is not negative.
func (c Counter) Add(ctx context.Context, n float64, labels ...string) {
	metric(ctx, abi.Metric{Name: string(c), Type: abi.MetricCounter, Value: n}, labels)
}

// Gauge names a Prometheus gauge. See [Counter].
type Gauge string

// Set sets the value.
func (g Gauge) Set(ctx context.Context, value float64, labels ...string) {
	metric(ctx, abi.Metric{Name: string(g), Type: abi.MetricGauge, Value: value}, labels)
}

// Histogram names a Prometheus histogram with buckets from 0.005 to 10. See [Counter].
type Histogram string

// Observe records a value.
func (h Histogram) Observe(ctx context.Context, value float64, labels ...string) {
	metric(ctx, abi.Metric{Name: string(h), Type: abi.MetricHistogram, Value: value}, labels)
}

func metric(ctx context.Context, m abi.Metric, labels []string) {
	if len(labels)%2 != 0 {
		logDropped(ctx, "metric", m.Name, errors.New("its labels are not pairs of name and value"))
		return
	}
	for i := 0; i < len(labels); i += 2 {
		m.Labels = with(m.Labels, labels[i], labels[i+1])
	}
	_, err := call(ctx, "metric", &m)
	logDropped(ctx, "metric", m.Name, err)
}

func logDropped(ctx context.Context, what, name string, err error) {
	if err == nil || errors.Is(err, ErrTermEnded) {
		return
	}
	level := "warn"
	if what == "Event" && errors.Is(err, ErrLimitExceeded) {
		level = "debug"
	}
	log(ctx, level, fmt.Sprintf("dropped the %s %s: %v", what, name, err), nil)
}

// HTTPRequest is the argument of [Fetch].
type HTTPRequest = abi.HTTP

// HTTPResponse is the result of [Fetch].
type HTTPResponse = abi.HTTPResponse

// Fetch sends an HTTP request to an origin that the manifest allows, following redirects. Any
// status is a response, not an error. Package sdkhttp offers the same through net/http, which makes
// a module much larger.
func Fetch(ctx context.Context, request HTTPRequest) (*HTTPResponse, error) {
	r, err := call(ctx, "http", &request)
	if err != nil {
		return nil, err
	}
	response := new(HTTPResponse)
	if err := decode(r.http, response); err != nil {
		return nil, fmt.Errorf("decode the host's HTTP response: %w", err)
	}
	return response, nil
}
