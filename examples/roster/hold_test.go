//go:build !wasip1

package main

import (
	"net/http"
	"testing"

	"github.com/davit-run/davit/host/controlplane"
	"github.com/davit-run/davit/sdk/sdktest"
)

// holdMembers silences the watch on members alone. Harness.Hold would also hold the roster, which
// is a ConfigMap too.
func holdMembers(t *testing.T, h *sdktest.Harness) {
	t.Helper()
	silenced := make(chan struct{}, 1)
	h.Proxy().Intercept(func(r controlplane.Request, w http.ResponseWriter, forward func(http.ResponseWriter)) {
		if r.Verb == "watch" && r.Query.Get("labelSelector") == memberLabel && r.Query.Get("sendInitialEvents") == "" {
			w = silent{w}
			select {
			case silenced <- struct{}{}:
			default:
			}
		}
		forward(w)
	})
	h.Eventually("the watch on members has reconnected", func() bool {
		if len(silenced) == 0 && h.Proxy().OpenWatches("configmaps") == 2 {
			h.Proxy().Cut("configmaps")
		}
		return len(silenced) > 0
	})
}

// silent passes on a response's header and drops its body.
type silent struct{ http.ResponseWriter }

func (silent) Write(p []byte) (int, error)   { return len(p), nil }
func (s silent) Unwrap() http.ResponseWriter { return s.ResponseWriter }
