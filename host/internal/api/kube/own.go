package kube

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"

	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
)

// Discovery returns a client for what concerns the whole API server, such as its version or the list of
// all its kinds. It shares the Client's connections and credentials.
func (c *Client) Discovery() *discovery.DiscoveryClient {
	config := &rest.Config{Host: c.base.String(), QPS: -1, WarningHandlerWithContext: rest.NoWarnings{}}
	client, _ := discovery.NewDiscoveryClientForConfigAndClient(config, c.http) // New has parsed the address
	return client
}

// MergePatch sends patch, as JSON, to the object or subresource that r names.
func (c *Client) MergePatch(ctx context.Context, r Request, fieldManager string, patch map[string]any) error {
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	r.Verb, r.ContentType, r.Body, r.Query = "patch", "application/merge-patch+json", body, url.Values{"fieldManager": {fieldManager}}
	_, err = c.Do(ctx, &r)
	return err
}

// Forbidden reports whether the API server knows the caller and refused it. CodeForbidden also covers
// credentials that have expired.
func Forbidden(err error) bool { return err != nil && AsError(err).Status == http.StatusForbidden }
