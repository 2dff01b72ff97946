package sdkctrl

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"time"

	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/davit-run/davit/abi"
)

// defaultSyncPeriod is the library's.
const defaultSyncPeriod = 10 * time.Hour

// watch is a source of a controller, or with neither handler nor queue an informer's indexes.
type watch struct {
	informer *informer
	handler  toolscache.ResourceEventHandler
	queue    *collector
}

// declare turns what setup made into the plugin's controllers and watches.
func (in *instance) declare() error {
	for _, c := range in.controllers {
		period := defaultSyncPeriod
		if given := in.options.Cache.SyncPeriod; given != nil {
			period = *given
		}
		if period > 0 {
			period = max(period, time.Second)
		}
		// The reconciler reads its object itself.
		in.declared.Controllers = append(in.declared.Controllers, abi.Controller{
			Name: c.name, Fields: []string{"metadata.name"}, Concurrency: c.concurrency, ResyncMillis: millis(period), Backoff: c.backoff(),
		})
		for i, src := range *c.sources {
			if err := in.declareSource(c, src, i == 0); err != nil {
				return fmt.Errorf("controller %s: %s: %w", c.name, sourceName(src), err)
			}
		}
		*c.sources = nil
	}
	for _, inf := range in.cache.informers {
		if len(inf.indexes) == 0 && (inf.declared || !inf.asked) {
			continue
		}
		w := inf.watch()
		w.Wake.Mode = abi.WakeNone
		for _, ix := range inf.indexes {
			w.ComputedIndexes = append(w.ComputedIndexes, ix.name)
		}
		in.addWatch("cache", w, &watch{informer: inf})
	}
	return nil
}

func (in *instance) addWatch(prefix string, spec abi.Watch, w *watch) {
	base := prefix + "/" + strings.ToLower(spec.Kind)
	spec.Name = base
	for n := 2; in.watches[spec.Name] != nil; n++ {
		spec.Name = base + "-" + strconv.Itoa(n)
	}
	in.watches[spec.Name], w.informer.declared = w, true
	in.declared.Watches = append(in.declared.Watches, spec)
}

func sourceName(src source.Source) string {
	if isLibraryType(src, "source", "channel") {
		return "a channel source" // its own name is an address
	}
	if f, ok := src.(source.Func); ok {
		return "the source " + funcName(f)
	}
	if named, ok := src.(fmt.Stringer); ok && isLibraryType(src, "internal/source", "Kind") {
		return named.String()
	}
	return fmt.Sprintf("the source %T", src)
}

// informerOf returns the informer that a source would add its handler to.
func (in *instance) informerOf(src source.Source) (*informer, error) {
	errForeign := errors.New("it uses another cache than the Manager's, and a host serves one cluster")
	switch {
	case isLibraryType(src, "internal/source", "Kind"):
		fields := reflect.ValueOf(src).Elem()
		if own, _ := fields.FieldByName("Cache").Interface().(*hostCache); own != in.cache {
			return nil, errForeign
		}
		obj, _ := fields.FieldByName("Type").Interface().(client.Object)
		return in.cache.informerOf(obj)
	case isLibraryType(src, "source", "TypedInformer"):
		if inf, ok := reflect.ValueOf(src).Elem().FieldByName("Informer").Interface().(*informer); ok && inf.cache == in.cache {
			return inf, nil
		}
		return nil, errForeign
	}
	return nil, errors.New("only objects can wake a plugin, which does nothing in the background: watch a kind, or poll with RequeueAfter")
}

// declareSource starts a source as the library would, and so gets its handler with its predicates.
func (in *instance) declareSource(c *controller, src source.Source, first bool) error {
	inf, err := in.informerOf(src)
	if err != nil {
		return err
	}
	w := &watch{informer: inf, queue: &collector{controller: c}}
	in.cache.starting = w
	defer func() { in.cache.starting = nil }()
	ctx := log.IntoContext(context.Background(), c.logger(nil))
	if err := src.Start(ctx, w.queue); err != nil {
		return err
	}
	if syncing, ok := src.(source.SyncingSource); ok {
		if err := syncing.WaitForSync(ctx); err != nil {
			return err
		}
	}
	fields := reflect.ValueOf(src).Elem()
	forItself, predicates := isLibraryType(fields.FieldByName("Handler").Interface(), "handler", "TypedEnqueueRequestForObject"), fields.FieldByName("Predicates")
	if first && forItself {
		c.kind = inf.kind
	}
	spec := inf.watch()
	spec.Controller, spec.Echoes, spec.Wake.Mode = c.name, true, abi.WakeMap
	switch {
	case forItself && inf.kind == c.kind && predicates.Len() == 0: // the host can stand in for the handler
		spec.Wake.Mode = abi.WakeSelf
	case forItself && inf.scope.transform == nil && readsOnlyMetadata(predicates):
		spec.Fields = []string{"metadata"}
	}
	in.addWatch(c.name, spec, w)
	return nil
}

// readsOnlyMetadata reports whether predicates are all the library's own tests of metadata, so that events need no more decoded.
func readsOnlyMetadata(predicates reflect.Value) bool {
	switch predicates.Kind() {
	case reflect.Interface, reflect.Pointer:
		return readsOnlyMetadata(predicates.Elem())
	case reflect.Slice:
		for i := range predicates.Len() {
			if !readsOnlyMetadata(predicates.Index(i)) {
				return false
			}
		}
		return true
	case reflect.Struct:
		name, _, _ := strings.Cut(predicates.Type().Name(), "[")
		switch strings.TrimPrefix(predicates.Type().PkgPath(), library) + "." + name {
		case "predicate.and", "predicate.or", "predicate.not":
			return readsOnlyMetadata(predicates.Field(0))
		case "predicate.TypedGenerationChangedPredicate", "predicate.TypedLabelChangedPredicate",
			"predicate.TypedAnnotationChangedPredicate", "predicate.TypedResourceVersionChangedPredicate":
			return predicates.IsZero() // it embeds functions that its user may set
		}
	}
	return false
}
