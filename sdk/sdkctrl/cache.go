package sdkctrl

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

// hostCache is a cache.Cache whose objects are in the host's stores. Its reads are in read.go.
type hostCache struct {
	in *instance
	// starting is the watch whose source is being started.
	starting *watch

	mu        sync.Mutex
	informers []*informer // in the order of first use
}

func newCache(in *instance) (*hostCache, error) {
	if in.options.Cache.NewInformer != nil {
		return nil, errors.New("the cache's option NewInformer cannot work in a plugin, whose informers are the host's")
	}
	return &hostCache{in: in}, nil
}

func (c *hostCache) informerOf(obj runtime.Object) (*informer, error) {
	if t := reflect.TypeOf(obj); t == nil || t.Kind() != reflect.Pointer || reflect.ValueOf(obj).IsNil() {
		return nil, fmt.Errorf("%T does not point at an object", obj)
	}
	kind, err := apiutil.GVKForObject(obj, c.in.scheme)
	if err != nil {
		return nil, err
	}
	return c.informerFor(kind, reflect.TypeOf(obj).Elem())
}

func (c *hostCache) informerFor(kind schema.GroupVersionKind, typ reflect.Type) (*informer, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, inf := range c.informers {
		if inf.kind == kind && inf.typ == typ {
			return inf, nil
		}
	}
	s, err := scopeOf(c.in.options.Cache, c.in.scheme, kind)
	if err != nil {
		return nil, err
	}
	inf := &informer{cache: c, kind: kind, typ: typ, scope: s, cached: map[string]bool{}}
	c.informers = append(c.informers, inf)
	return inf, nil
}

func (c *hostCache) GetInformer(_ context.Context, obj client.Object, _ ...cache.InformerGetOption) (cache.Informer, error) {
	inf, err := c.informerOf(obj)
	if err != nil {
		return nil, err
	}
	if !c.in.hasStarted() {
		inf.asked = true
	}
	return inf, nil
}

func (c *hostCache) GetInformerForKind(ctx context.Context, kind schema.GroupVersionKind, _ ...cache.InformerGetOption) (cache.Informer, error) {
	fresh, err := c.in.scheme.New(kind)
	if err != nil {
		return nil, err
	}
	obj, _ := fresh.(client.Object)
	return c.GetInformer(ctx, obj)
}

func (c *hostCache) RemoveInformer(_ context.Context, obj client.Object) error {
	return c.in.refuse("the informer of %T cannot be removed: a plugin's watches last as long as it does", obj)
}

func (c *hostCache) Start(context.Context) error { return c.in.refuse("Cache.Start is the host's job") }

func (*hostCache) WaitForCacheSync(context.Context) bool { return true }

func (c *hostCache) IndexField(_ context.Context, obj client.Object, field string, values client.IndexerFunc) error {
	inf, err := c.informerOf(obj)
	switch {
	case err != nil:
		return err
	case c.in.hasStarted():
		return fmt.Errorf("the index %s of %s cannot be added once setup has returned", field, inf.kind.Kind)
	case slices.ContainsFunc(inf.indexes, func(ix index) bool { return ix.field == field }):
		return fmt.Errorf("indexer conflict: %s already has the index %s", inf.kind.Kind, field)
	}
	// The number tells apart fields that differ only in punctuation, or in the Go type of their kind.
	count := 0
	for _, other := range c.informers {
		count += len(other.indexes)
	}
	inf.indexes = append(inf.indexes, index{field: field, name: plainName(strconv.Itoa(count+1) + "-" + field), values: values})
	return nil
}
