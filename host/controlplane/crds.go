package controlplane

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/tidwall/gjson"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/davit-run/davit/host/internal/load/document"
)

// InstallCRDs applies the CustomResourceDefinitions in the given YAML or JSON files and folders, and
// waits until the API server serves them. Folders are searched in depth, and other kinds are passed over.
func InstallCRDs(ctx context.Context, config *rest.Config, paths ...string) error {
	crds, err := document.FindCRDs(paths...)
	if err != nil {
		return fmt.Errorf("installing CRDs: %w", err)
	}
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return fmt.Errorf("installing CRDs: %w", err)
	}
	client, err := dynamic.NewForConfigAndClient(config, httpClient)
	if err != nil {
		return fmt.Errorf("installing CRDs: %w", err)
	}
	resource := client.Resource(schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"})
	for _, crd := range crds {
		name := gjson.GetBytes(crd, "metadata.name").Str
		options := metav1.PatchOptions{FieldManager: "davit", Force: new(true)}
		if _, err := resource.Patch(ctx, name, types.ApplyPatchType, crd, options); err != nil {
			return fmt.Errorf("installing the CRD %s: %w", name, err)
		}
	}
	for _, crd := range crds {
		spec := gjson.GetBytes(crd, "spec")
		for _, version := range spec.Get("versions.#(served==true)#.name").Array() {
			url := config.Host + "/apis/" + spec.Get("group").Str + "/" + version.Str
			if err := awaitServed(ctx, httpClient, url, spec.Get("names.plural").Str); err != nil {
				return err
			}
		}
	}
	return nil
}

// awaitServed waits until discovery lists the resource and a list of it succeeds.
func awaitServed(ctx context.Context, client *http.Client, groupVersionURL, plural string) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for {
		discovery, _ := fetch(ctx, client, groupVersionURL)
		names := gjson.GetBytes(discovery, "resources.#.name").Array()
		if slices.ContainsFunc(names, func(name gjson.Result) bool { return name.Str == plural }) {
			if _, err := fetch(ctx, client, groupVersionURL+"/"+plural+"?limit=1"); err == nil {
				return nil
			}
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("waiting until %s serves %s (see the CRD's status.conditions): %w", groupVersionURL, plural, ctx.Err())
		case <-time.After(25 * time.Millisecond):
		}
	}
}
