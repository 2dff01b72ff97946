package controlplane

import (
	"context"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// Request describes a request that reached a Proxy.
type Request struct {
	// Time is when it arrived.
	Time time.Time
	// Verb is get, list, watch, create, update, patch or delete.
	Verb string
	// Resource is the plural name. It is empty for discovery and other paths that name no resource.
	Group, Resource, Subresource, Namespace, Name string

	Path   string
	Query  url.Values
	Header http.Header
}

func parseRequest(req *http.Request) Request {
	r := Request{Time: time.Now(), Path: req.URL.Path, Query: req.URL.Query(), Header: req.Header.Clone()}
	parts := strings.Split(strings.Trim(r.Path, "/"), "/")
	switch {
	case parts[0] == "api" && len(parts) >= 2:
		parts = parts[2:]
	case parts[0] == "apis" && len(parts) >= 3:
		r.Group, parts = parts[1], parts[3:]
	default:
		parts = nil
	}
	if len(parts) >= 3 && parts[0] == "namespaces" && parts[2] != "status" && parts[2] != "finalize" {
		r.Namespace, parts = parts[1], parts[2:]
	}
	parts = append(parts, "", "", "")
	r.Resource, r.Name, r.Subresource = parts[0], parts[1], parts[2]

	switch watch := r.Query.Get("watch"); {
	case req.Method == http.MethodPost:
		r.Verb = "create"
	case req.Method == http.MethodPut:
		r.Verb = "update"
	case req.Method != http.MethodGet:
		r.Verb = strings.ToLower(req.Method)
	case watch == "true" || watch == "1":
		r.Verb = "watch"
	case r.Resource != "" && r.Name == "":
		r.Verb = "list"
	default:
		r.Verb = "get"
	}
	return r
}

// upstreamContext lets a write outlive its client, as one that is delayed on a real network does.
func upstreamContext(client context.Context, r Request) (context.Context, context.CancelFunc) {
	if r.Verb == "get" || r.Verb == "list" || r.Verb == "watch" {
		return context.WithCancel(client)
	}
	return context.WithTimeout(context.WithoutCancel(client), time.Minute)
}
