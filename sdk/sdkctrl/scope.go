package sdkctrl

import (
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

// scope is what the cache's options let it see of a kind.
type scope struct {
	namespaces     []string
	labels, fields string
	transform      toolscache.TransformFunc
}

// scopeOf takes each setting from the most specific place that has it, in the library's order.
func scopeOf(options cache.Options, scheme *runtime.Scheme, kind schema.GroupVersionKind) (scope, error) {
	var own cache.ByObject
	for obj, given := range options.ByObject {
		givenKind, err := apiutil.GVKForObject(obj, scheme)
		if err != nil {
			return scope{}, fmt.Errorf("the cache's ByObject: %w", err)
		}
		if givenKind == kind {
			own = given
		}
	}
	namespaces := own.Namespaces
	if namespaces == nil {
		namespaces = options.DefaultNamespaces
	}
	in := func(namespace string) scope {
		return firstOf(
			own.Namespaces[namespace], cache.Config{LabelSelector: own.Label, FieldSelector: own.Field, Transform: own.Transform},
			options.DefaultNamespaces[namespace],
			cache.Config{LabelSelector: options.DefaultLabelSelector, FieldSelector: options.DefaultFieldSelector, Transform: options.DefaultTransform})
	}
	names := slices.Sorted(maps.Keys(namespaces))
	if len(names) == 0 {
		return in(""), nil
	}
	s := in(names[0])
	for _, name := range names[1:] {
		if other := in(name); other.labels != s.labels || other.fields != s.fields || (other.transform == nil) != (s.transform == nil) {
			return s, fmt.Errorf("the cache's options for %s differ between the namespaces %q and %q, and a plugin has one set for each kind", kind.Kind, names[0], name)
		}
	}
	if names[0] != cache.AllNamespaces {
		s.namespaces = names
	}
	return s, nil
}

func firstOf(configs ...cache.Config) (s scope) {
	for _, c := range slices.Backward(configs) {
		if c.LabelSelector != nil {
			s.labels = c.LabelSelector.String()
		}
		if c.FieldSelector != nil {
			s.fields = c.FieldSelector.String()
		}
		if c.Transform != nil {
			s.transform = c.Transform
		}
	}
	return s
}
