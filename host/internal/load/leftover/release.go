package leftover

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/retry"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/api/kube"
	"github.com/davit-run/davit/host/internal/api/object"
)

const fieldManager = "davit-release"

// release removes an object's Finalizers, and no others. Every write carries the version that it was
// computed from, so a finalizer that someone adds meanwhile stays.
func release(ctx context.Context, client *kube.Client, o Object) error {
	released := func(name string) bool { return slices.Contains(o.Finalizers, name) }
	request := kube.Request{Resource: o.resource, Name: object.Name{Namespace: o.Namespace, Name: o.Name}, Fence: func() error { return nil }}
	err := retry.OnError(retry.DefaultRetry, func(err error) bool { return kube.Is(err, abi.CodeConflict) }, func() error {
		current, err := client.Get(ctx, "", o.resource, request.Name, "")
		if err == nil && o.resource.IsNamespace() && slices.ContainsFunc(current.SpecFinalizers(), released) {
			current, err = finalizeNamespace(ctx, client, request, current, released)
		}
		if err != nil || !slices.ContainsFunc(current.Finalizers(), released) {
			return err
		}
		metadata := map[string]any{"resourceVersion": current.Version, "finalizers": slices.DeleteFunc(current.Finalizers(), released)}
		return client.MergePatch(ctx, request, fieldManager, map[string]any{"metadata": metadata})
	})
	if err != nil && !gone(err) {
		return fmt.Errorf("releasing %s: %w", o.Key, err)
	}
	return nil
}

// finalizeNamespace removes finalizers from a Namespace's spec, which takes an update of a subresource.
func finalizeNamespace(ctx context.Context, client *kube.Client, r kube.Request, current *object.Object, released func(string) bool) (*object.Object, error) {
	var namespace corev1.Namespace
	_ = json.Unmarshal(current.AppendJSON(nil, object.Fields{}), &namespace) // the API server encoded it
	namespace.Spec.Finalizers = slices.DeleteFunc(namespace.Spec.Finalizers, func(name corev1.FinalizerName) bool { return released(string(name)) })
	r.Verb, r.Subresource, r.ContentType, r.Query = "update", "finalize", "application/json", url.Values{"fieldManager": {fieldManager}}
	r.Body, _ = json.Marshal(namespace) // it was read from JSON
	response, err := client.Do(ctx, &r)
	if err != nil {
		return nil, err
	}
	return object.Parse(string(response.Body), current.Type, true)
}
