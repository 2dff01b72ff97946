package source

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/davit-run/davit/host/internal/load/document"
	"github.com/davit-run/davit/host/internal/load/manifest"
)

// Plugins is the resource of the Plugin CRD.
var Plugins = schema.GroupVersionResource{Group: manifest.Group, Version: manifest.Version, Resource: manifest.Resource}

// Resource is what a Plugin resource has beside its manifest.
type Resource struct {
	ResourceVersion string
	Generation      int64
	Status          ResourceStatus
}

// ResourceStatus is the status of a Plugin resource.
type ResourceStatus struct {
	ObservedGeneration int64              `json:"observedGeneration"`
	Digest             string             `json:"digest"`
	Conditions         []metav1.Condition `json:"conditions"`
}

// FollowResources publishes the Plugin resources that match selector, until ctx ends. While the CRD
// is not installed there are none.
func FollowResources(ctx context.Context, client dynamic.Interface, selector labels.Selector, publish func(Snapshot)) {
	var claims []Claim
	follow(ctx, client.Resource(Plugins), metav1.ListOptions{LabelSelector: selector.String()}, func(current objects, err error) {
		switch {
		case apierrors.IsForbidden(err):
			publish(Snapshot{claims, fmt.Errorf("listing Plugin resources: %w; apply the RBAC from davit manifests, or pass --plugin-resources=false", err)})
			return
		case err != nil && !apierrors.IsNotFound(err):
			publish(Snapshot{claims, fmt.Errorf("listing Plugin resources: %w", err)})
			return
		}
		known := map[string]Claim{}
		for _, claim := range claims {
			known[claim.Name] = claim
		}
		claims = nil
		for _, name := range slices.Sorted(maps.Keys(current)) {
			object := current[name]
			if old, ok := known[name]; ok && old.Resource.ResourceVersion == object.GetResourceVersion() {
				claims = append(claims, old)
			} else if object.GetDeletionTimestamp() == nil {
				claims = append(claims, ResourceClaim(object))
			}
		}
		publish(Snapshot{Claims: claims})
	})
}

// ResourceClaim reads a Plugin resource.
func ResourceClaim(object *unstructured.Unstructured) Claim {
	claim := Claim{Resource: &Resource{ResourceVersion: object.GetResourceVersion(), Generation: object.GetGeneration()}}
	if status, ok := object.Object["status"].(map[string]any); ok {
		_ = runtime.DefaultUnstructuredConverter.FromUnstructured(status, &claim.Resource.Status) // the leader replaces a bad one
	}
	file := Plugins.GroupResource().String() + "/" + object.GetName()
	claim.Plugin, claim.Err = decodeResource(file, object)
	claim.Name, claim.File = object.GetName(), file
	return claim
}

func decodeResource(file string, object *unstructured.Unstructured) (manifest.Plugin, error) {
	data, err := json.Marshal(map[string]any{
		"apiVersion": manifest.APIVersion, "kind": manifest.Kind,
		"metadata": map[string]string{"name": object.GetName()}, "spec": object.Object["spec"],
	})
	if err != nil {
		return manifest.Plugin{}, err
	}
	docs, err := document.Parse(file, data)
	if err != nil {
		return manifest.Plugin{}, err
	}
	docs[0].NoLines = true
	p, err := manifest.Decode(docs[0])
	if p.Spec.Module.Path != "" { // the schema refuses it too, but whoever writes a resource must never reach the host's files
		return manifest.Plugin{}, docs[0].Errorf("spec.module.path", "works only in a plugin folder; set image")
	}
	return p, err
}

// WriteStatus sets the status of a claim's resource, unless the resource has changed or gone since.
func WriteStatus(ctx context.Context, client dynamic.Interface, claim Claim, status ResourceStatus) error {
	patch, err := json.Marshal(map[string]any{
		"metadata": map[string]string{"resourceVersion": claim.Resource.ResourceVersion}, "status": status,
	})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err = client.Resource(Plugins).Patch(ctx, claim.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: "davit"}, "status")
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
