package kube

import (
	"context"
	"net/http"

	utilnet "k8s.io/apimachinery/pkg/util/net"
)

// Caller is whom requests are made for. It travels in their context, since one call of a plugin can lead to
// requests from several packages.
type Caller struct {
	// Warn takes each of the API server's warnings, on the goroutine that made the request.
	Warn func(text string)
}

type callerKey struct{}

// WithCaller returns a context whose requests are made for a caller.
func WithCaller(ctx context.Context, c *Caller) context.Context {
	return context.WithValue(ctx, callerKey{}, c)
}

func passWarnings(ctx context.Context, header http.Header) {
	caller, ok := ctx.Value(callerKey{}).(*Caller)
	if !ok {
		return
	}
	warnings, _ := utilnet.ParseWarningHeaders(header["Warning"]) // the well-formed ones are still returned
	for _, w := range warnings {
		if w.Code == 299 && w.Text != "" { // other codes are about HTTP caches
			caller.Warn(w.Text)
		}
	}
}
