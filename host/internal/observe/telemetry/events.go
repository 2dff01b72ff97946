package telemetry

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/api/kube"
	"github.com/davit-run/davit/host/internal/api/object"
)

// Limits on a plugin's Events. client-go's correlator also counts repeats in one Event, and lets 25 through
// for one object and then one every five minutes.
const (
	eventRate, eventBurst = 10, 100
	maxEventText          = 1000
)

var (
	eventReason = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_.-]{0,127}$`)
	eventsAPI   = &kube.Resource{Type: &object.Type{APIVersion: "v1", Kind: "Event"}, Plural: "events", Namespaced: true}
)

// Events records the Events of one plugin, with the host's own account. It is safe for concurrent use.
type Events struct {
	client     *kube.Client
	plugin     string
	limit      *rate.Limiter
	correlator *record.EventCorrelator
	onDrop     func()
}

// NewEvents returns a plugin's recorder. onDrop is called for each Event that is over a rate.
func NewEvents(client *kube.Client, plugin string, onDrop func()) *Events {
	return &Events{
		client: client, plugin: plugin, limit: rate.NewLimiter(eventRate, eventBurst), onDrop: onDrop,
		correlator: record.NewEventCorrelatorWithOptions(record.CorrelatorOptions{LRUCacheSize: 1024}),
	}
}

// Record writes an Event before it returns, so that none is left to be sent after the term.
func (e *Events) Record(ctx context.Context, r *Redactor, in *abi.Event, fence func() error) error {
	if !eventReason.MatchString(in.Reason) || r.Clean(in.Reason, len(in.Reason)) != in.Reason {
		return kube.Errorf(abi.CodeInvalid, "an Event's reason must be one word, such as Deleted, and no value from the config")
	}
	if !e.limit.Allow() {
		e.onDrop()
		return kube.Errorf(abi.CodeLimitExceeded, "the plugin records more than %d Events a second", eventRate)
	}
	result, err := e.correlator.EventCorrelate(e.build(r, in))
	if err != nil {
		return kube.Errorf(abi.CodeInvalid, "recording an Event: %v", err)
	}
	if result.Skip {
		e.onDrop()
		return nil
	}
	event := result.Event
	request := &kube.Request{Resource: eventsAPI, Name: object.Name{Namespace: event.Namespace, Name: event.Name}, Fence: fence}
	if event.Count > 1 {
		request.Verb, request.ContentType, request.Body = "patch", string(types.StrategicMergePatchType), result.Patch
		if _, err := e.client.Do(ctx, request); !kube.Is(err, abi.CodeNotFound) {
			return err
		}
	}
	request.Verb, request.ContentType = "create", "application/json"
	request.Body, _ = json.Marshal(event)
	if _, err = e.client.Do(ctx, request); kube.Is(err, abi.CodeAlreadyExists) {
		return nil
	}
	return err
}

func (e *Events) build(r *Redactor, in *abi.Event) *corev1.Event {
	now, kind := metav1.Now(), corev1.EventTypeNormal
	if in.Warning {
		kind = corev1.EventTypeWarning
	}
	stem := strings.ToValidUTF8(in.Key.Name[:min(len(in.Key.Name), 200)], "")
	return &corev1.Event{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Event"},
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("%s.%x", stem, time.Now().UnixNano()), Namespace: cmp.Or(in.Key.Namespace, metav1.NamespaceDefault)},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: in.Key.APIVersion, Kind: in.Key.Kind, Namespace: in.Key.Namespace, Name: in.Key.Name, UID: types.UID(in.UID),
		},
		Type: kind, Reason: in.Reason, Message: r.Clean(in.Message, maxEventText),
		Source: corev1.EventSource{Component: e.plugin}, ReportingController: "davit.dev/" + e.plugin,
		FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}
}
