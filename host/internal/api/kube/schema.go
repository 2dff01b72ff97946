package kube

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/tidwall/gjson"

	"github.com/davit-run/davit/host/internal/api/fieldpath"
	"github.com/davit-run/davit/host/internal/api/object"
)

// schemaTimeout is short, because lists wait for the answer and can do without it.
const schemaTimeout = 2 * time.Second

// openAPI stands for the path /openapi/v3.
var openAPI = &Resource{Type: &object.Type{APIVersion: "OpenAPI"}}

// schemaIndex is the API server's list of OpenAPI documents, whose addresses hold their hashes. Any account may read it.
type schemaIndex struct {
	mu    sync.Mutex
	paths gjson.Result
	err   error
	at    time.Time
}

// SchemaID returns text that changes with the schemas of an apiVersion's kinds, such as when a CRD gains a default.
func (c *Client) SchemaID(ctx context.Context, apiVersion string) (string, error) {
	s := &c.schemas
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.at) > missTTL {
		// Others share the answer, so it does not end with this caller.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), schemaTimeout)
		defer cancel()
		resp, err := c.Do(ctx, &Request{Verb: "list", Resource: openAPI})
		s.paths, s.err, s.at = gjson.GetBytes(resp.Body, "paths"), err, time.Now()
	}
	return strings.Clone(fieldpath.Member(s.paths, groupPath(apiVersion)[1:]).Raw), s.err
}
