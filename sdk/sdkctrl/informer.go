package sdkctrl

import (
	"fmt"
	"reflect"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/sdk/internal/fill"
)

// informer stands for one kind as one Go type. It holds no objects.
type informer struct {
	cache *hostCache
	kind  schema.GroupVersionKind
	typ   reflect.Type // a struct
	scope scope
	// indexes do not change once setup has returned.
	indexes []index
	// asked says that setup asked for it, and declared that a watch of davit_init keeps its store.
	asked, declared bool
	// cached holds the namespaces for which the host has been asked to keep a store, with "" for the whole scope.
	// It is false where the host refused. The cache's lock guards it.
	cached map[string]bool
}

type index struct {
	// field is what a list selects by, and name what the host calls it.
	field, name string
	values      client.IndexerFunc
}

var (
	metadataType     = reflect.TypeFor[metav1.PartialObjectMetadata]()
	unstructuredType = reflect.TypeFor[unstructured.Unstructured]()
)

func (inf *informer) watch() abi.Watch {
	return abi.Watch{
		APIVersion: inf.kind.GroupVersion().String(), Kind: inf.kind.Kind, MetadataOnly: inf.typ == metadataType,
		Namespaces: inf.scope.namespaces, AnyScope: len(inf.scope.namespaces) > 0, LabelSelector: inf.scope.labels, FieldSelector: inf.scope.fields,
	}
}

// fields returns the paths that the informer's type can hold.
func (inf *informer) fields() []string {
	if inf.typ == metadataType {
		return []string{"metadata"}
	}
	return nil
}

func (inf *informer) decode(text []byte) (client.Object, error) {
	obj := reflect.New(inf.typ).Interface().(client.Object)
	if inf.typ == unstructuredType || !fill.Zero(text, obj) {
		if err := utiljson.Unmarshal(text, obj); err != nil {
			return nil, fmt.Errorf("decode a %s: %w", inf.kind.Kind, err)
		}
	}
	if inf.scope.transform == nil {
		return obj, nil
	}
	transformed, err := inf.scope.transform(obj)
	if err != nil {
		return nil, err
	}
	if reflect.TypeOf(transformed) != reflect.TypeOf(obj) {
		return nil, fmt.Errorf("the cache's Transform made a %T of a %T", transformed, obj)
	}
	return transformed.(client.Object), nil
}

func (inf *informer) index(text []byte) (abi.Mapped, error) {
	obj, err := inf.decode(text)
	if err != nil {
		return abi.Mapped{}, err
	}
	values := map[string][]string{}
	for _, ix := range inf.indexes {
		values[ix.name] = ix.values(obj)
	}
	return abi.Mapped{Values: values}, nil
}

func (inf *informer) AddEventHandler(handler toolscache.ResourceEventHandler) (toolscache.ResourceEventHandlerRegistration, error) {
	w := inf.cache.starting
	if w == nil {
		return nil, inf.cache.in.refuse("the event handler %T cannot be added to the informer of %s: no instance of a plugin sees every event; use a controller", handler, inf.kind.Kind)
	}
	w.handler = handler
	return inf, nil
}

func (inf *informer) AddEventHandlerWithResyncPeriod(handler toolscache.ResourceEventHandler, _ time.Duration) (toolscache.ResourceEventHandlerRegistration, error) {
	return inf.AddEventHandler(handler)
}

func (inf *informer) AddEventHandlerWithOptions(handler toolscache.ResourceEventHandler, _ toolscache.HandlerOptions) (toolscache.ResourceEventHandlerRegistration, error) {
	return inf.AddEventHandler(handler)
}

func (inf *informer) RemoveEventHandler(toolscache.ResourceEventHandlerRegistration) error {
	return inf.cache.in.refuse("an event handler of %s cannot be removed: a plugin's watches last as long as it does", inf.kind.Kind)
}

func (inf *informer) AddIndexers(toolscache.Indexers) error {
	return inf.cache.in.refuse("AddIndexers on the informer of %s cannot work in a plugin: use IndexField", inf.kind.Kind)
}

// The host runs nothing until its stores are synced.

func (*informer) HasSynced() bool                              { return true }
func (*informer) IsStopped() bool                              { return false }
func (inf *informer) HasSyncedChecker() toolscache.DoneChecker { return synced(inf.kind.Kind) }

type synced string

func (s synced) Name() string { return string(s) }

func (synced) Done() <-chan struct{} {
	done := make(chan struct{})
	close(done)
	return done
}
