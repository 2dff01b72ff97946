// Package leftover finds the objects that still carry a removed plugin's finalizers, and releases them.
package leftover

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/load/manifest"
)

// Object is an object with some of the finalizers that were searched for.
type Object struct {
	abi.Key
	Finalizers []string `json:"finalizers"`
	// Terminating says that the object has been deleted, and waits for its finalizers.
	Terminating bool `json:"terminating,omitempty"`

	resource schema.GroupVersionResource
}

var namespaces = schema.GroupVersionResource{Version: "v1", Resource: "namespaces"}

// everywhere is the rule for a search of the whole cluster.
var everywhere = []manifest.Rule{{APIGroups: []string{"*"}, Resources: []string{"*"}, Verbs: []string{"*"}}}

// Own returns the finalizers that can be a plugin's own. A manifest may also list those of Kubernetes,
// in order to delete in the foreground or to force a namespace, and they are never leftovers.
func Own(finalizers []string) []string {
	return slices.DeleteFunc(slices.Clone(finalizers), func(name string) bool {
		domain, _, qualified := strings.Cut(name, "/")
		return name == "kubernetes" || name == metav1.FinalizerOrphanDependents || name == metav1.FinalizerDeleteDependents ||
			qualified && strings.HasSuffix("."+domain, ".kubernetes.io")
	})
}

// Client searches and releases as one account.
type Client struct {
	discovery *discovery.DiscoveryClient
	metadata  metadata.Interface
	dynamic   dynamic.Interface
}

// NewClient does no I/O.
func NewClient(config *rest.Config) (*Client, error) {
	config = rest.CopyConfig(config)
	config.QPS, config.WarningHandlerWithContext = -1, rest.NoWarnings{}
	var c Client
	var errs [3]error
	c.discovery, errs[0] = discovery.NewDiscoveryClientForConfig(config)
	c.metadata, errs[1] = metadata.NewForConfig(config)
	c.dynamic, errs[2] = dynamic.NewForConfig(config)
	return &c, errors.Join(errs[:]...)
}

// Find returns the objects that carry any of finalizers, among those that rules allow changing.
// It returns what it found even with an error, which names what it could not search.
func (c *Client) Find(ctx context.Context, rules []manifest.Rule, finalizers []string) ([]Object, error) {
	lists, err := c.discovery.ServerPreferredResourcesWithContext(ctx)
	var errs []error
	if failed, partial := discovery.GroupDiscoveryFailedErrorGroups(err); partial {
		for version, err := range failed {
			if slices.ContainsFunc(rules, func(r manifest.Rule) bool { return covers(r.APIGroups, version.Group) }) {
				errs = append(errs, fmt.Errorf("listing the kinds of %s: %w", version, err))
			}
		}
	} else if err != nil {
		return nil, fmt.Errorf("listing the cluster's kinds: %w", err)
	}
	found := map[abi.Key]Object{}
	for _, list := range lists {
		version, _ := schema.ParseGroupVersion(list.GroupVersion) // discovery has parsed it before
		for _, kind := range list.APIResources {
			if !slices.Contains(kind.Verbs, "list") || !slices.Contains(kind.Verbs, "patch") {
				continue
			}
			resource := version.WithResource(kind.Name)
			for _, scope := range writable(rules, resource, kind.Namespaced) {
				err := c.each(ctx, resource, scope, func(meta metav1.Object, carried []string) {
					if carried = only(carried, finalizers); len(carried) > 0 {
						key := abi.Key{APIVersion: list.GroupVersion, Kind: kind.Kind, Namespace: meta.GetNamespace(), Name: meta.GetName()}
						found[key] = Object{key, carried, meta.GetDeletionTimestamp() != nil, resource}
					}
				})
				if err != nil && !apierrors.IsNotFound(err) {
					errs = append(errs, fmt.Errorf("listing %s: %w", resource.GroupResource(), err))
				}
			}
		}
	}
	slices.SortFunc(errs, func(a, b error) int { return strings.Compare(a.Error(), b.Error()) })
	return slices.SortedFunc(maps.Values(found), func(a, b Object) int { return strings.Compare(a.String(), b.String()) }), errors.Join(errs...)
}

// each visits the objects of a scope with their finalizers, which for a Namespace include those in its spec.
func (c *Client) each(ctx context.Context, resource schema.GroupVersionResource, s scope, visit func(metav1.Object, []string)) error {
	var options metav1.ListOptions
	if s.name != "" {
		options.FieldSelector = fields.OneTermEqualSelector("metadata.name", s.name).String()
	}
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		if resource == namespaces {
			return c.dynamic.Resource(resource).List(ctx, options)
		}
		return c.metadata.Resource(resource).Namespace(s.namespace).List(ctx, options)
	})
	pages.PageBufferSize = 1
	return pages.EachListItem(ctx, options, func(item runtime.Object) error {
		switch item := item.(type) {
		case *metav1.PartialObjectMetadata:
			visit(item, item.Finalizers)
		case *unstructured.Unstructured:
			visit(item, append(item.GetFinalizers(), specFinalizers(item)...))
		}
		return nil
	})
}

func specFinalizers(namespace *unstructured.Unstructured) []string {
	finalizers, _, _ := unstructured.NestedStringSlice(namespace.Object, "spec", "finalizers")
	return finalizers
}

func only(names, wanted []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !slices.Contains(wanted, name) })
}

// scope narrows a list. An empty field means all.
type scope struct{ namespace, name string }

// writable returns the scopes in which rules allow changing a resource or any of its subresources.
func writable(rules []manifest.Rule, resource schema.GroupVersionResource, namespaced bool) (scopes []scope) {
	for _, rule := range rules {
		writes := covers(rule.Verbs, "update") || covers(rule.Verbs, "patch")
		names := slices.ContainsFunc(rule.Resources, func(name string) bool {
			name, _, _ = strings.Cut(name, "/")
			return name == "*" || name == resource.Resource
		})
		if !writes || !names || !covers(rule.APIGroups, resource.Group) || !namespaced && len(rule.Namespaces) > 0 {
			continue
		}
		for _, namespace := range orAll(rule.Namespaces) {
			for _, name := range orAll(rule.ResourceNames) {
				if s := (scope{namespace, name}); !slices.Contains(scopes, s) {
					scopes = append(scopes, s)
				}
			}
		}
	}
	return scopes
}

func covers(list []string, name string) bool {
	return slices.Contains(list, name) || slices.Contains(list, "*")
}

func orAll(names []string) []string {
	if len(names) == 0 {
		return []string{""}
	}
	return names
}
