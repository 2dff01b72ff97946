package leftover

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
)

const fieldManager = "davit-release"

// Release removes an object's Finalizers, and no others. Every write carries the version that it was
// computed from, so a finalizer that someone adds meanwhile stays.
func (c *Client) Release(ctx context.Context, o Object) error {
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		if o.resource == namespaces {
			if err := c.releaseSpec(ctx, o); err != nil {
				return err
			}
		}
		return c.releaseMetadata(ctx, o)
	})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("releasing %s: %w", o.Key, err)
	}
	return nil
}

func (o Object) keep(finalizers []string) (kept []string, changed bool) {
	kept = slices.DeleteFunc(slices.Clone(finalizers), func(name string) bool { return slices.Contains(o.Finalizers, name) })
	return kept, len(kept) < len(finalizers)
}

func (c *Client) releaseMetadata(ctx context.Context, o Object) error {
	client := c.metadata.Resource(o.resource).Namespace(o.Namespace)
	current, err := client.Get(ctx, o.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	kept, changed := o.keep(current.Finalizers)
	if !changed {
		return nil
	}
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"resourceVersion": current.ResourceVersion, "finalizers": kept}})
	if err != nil {
		return err
	}
	_, err = client.Patch(ctx, o.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: fieldManager})
	return err
}

func (c *Client) releaseSpec(ctx context.Context, o Object) error {
	client := c.dynamic.Resource(namespaces)
	current, err := client.Get(ctx, o.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	kept, changed := o.keep(specFinalizers(current))
	if !changed {
		return nil
	}
	if err := unstructured.SetNestedStringSlice(current.Object, kept, "spec", "finalizers"); err != nil {
		return err
	}
	_, err = client.Update(ctx, current, metav1.UpdateOptions{FieldManager: fieldManager}, "finalize")
	return err
}
