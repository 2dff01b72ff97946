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

// Delete drops each series that has these labels, whatever others it has. Call it when what the
// series describe is gone.
func (g Gauge) Delete(ctx context.Context, labels ...string) {
	metric(ctx, abi.Metric{Name: string(g), Type: abi.MetricGauge, Delete: true}, labels)
}

// Histogram names a Prometheus histogram with buckets from 0.005 to 10. See [Counter].
type Histogram string

// Observe records a value.
func (h Histogram) Observe(ctx context.Context, value float64, labels ...string) {
	metric(ctx, abi.Metric{Name: string(h), Type: abi.MetricHistogram, Value: value}, labels)
}

// Buckets returns the histogram with other buckets: up to 32 upper bounds, in rising order.
//
//	var sizes = sdk.Histogram("backup_bytes").Buckets(1e6, 1e8, 1e10)
func (h Histogram) Buckets(bounds ...float64) BucketedHistogram { return BucketedHistogram{h, bounds} }

// BucketedHistogram is a [Histogram] with buckets of its own.
type BucketedHistogram struct {
	name   Histogram
	bounds []float64
}

// Observe records a value.
func (h BucketedHistogram) Observe(ctx context.Context, value float64, labels ...string) {
	metric(ctx, abi.Metric{Name: string(h.name), Type: abi.MetricHistogram, Value: value, Buckets: h.bounds}, labels)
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
