package host_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/davit-run/davit/host"
	"github.com/davit-run/davit/host/controlplane"
)

func TestAdminRoutesAreReadOnlyAndShowNoBodies(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	e.install("app", e.guest("1"), "config: {private: configured-value}")
	e.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: one, namespace: " + e.ns + "}, data: {private: stored-value}}")
	h := e.start(plane.RESTConfig())
	h.idle()
	for _, path := range []string{"/healthz", "/readyz", "/metrics", "/status", "/status/reconciles"} {
		if got := h.serve(http.MethodGet, path); got.Code != http.StatusOK || strings.Contains(got.Body.String(), "-value") {
			t.Errorf("GET %s: %d %s", path, got.Code, got.Body)
		}
		if got := h.serve(http.MethodPost, path); got.Code != http.StatusMethodNotAllowed {
			t.Errorf("POST %s: %d", path, got.Code)
		}
	}
	for kind, want := range map[string]string{"ConfigMap": `["create"]`, "configmaps": `["create"]`, "configmaps.apps": "[]", "secret": "[]"} {
		body := h.serve(http.MethodGet, "/status/reconciles?name=one&kind="+kind).Body.String()
		if got := gjson.Get(body, "#.writes.0.verb").Raw; got != want {
			t.Errorf("the writes for %s are %s, want %s", kind, got, want)
		}
	}
	profiled := e.start(plane.RESTConfig(), func(c *host.Config) { c.Pprof, c.PluginDir = true, "" })
	if off, on := h.serve(http.MethodGet, "/debug/pprof/heap").Code, profiled.serve(http.MethodGet, "/debug/pprof/heap").Code; off != http.StatusNotFound || on != http.StatusOK {
		t.Errorf("pprof answers %d when off and %d when on", off, on)
	}
}

func TestAHostIsReadyOnlyOnceItsWatchesHaveSynced(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	e.install("app", e.guest("1"))
	proxy, listing, proceed := e.proxy(), make(chan struct{}, 100), make(chan struct{})
	proxy.Intercept(func(r controlplane.Request, w http.ResponseWriter, forward func(http.ResponseWriter)) {
		if r.Resource == "configmaps" {
			listing <- struct{}{}
			<-proceed
		}
		forward(w)
	})
	h := e.start(proxy.RESTConfig())
	<-listing
	e.contains(h.serve(http.MethodGet, "/readyz").Body.String(), "not ready: plugin app is loading")
	close(proceed)
	e.eventually(func() error { return unless(h.Status().Ready, "the host is not ready") })
	h.stop()
	e.contains(h.serve(http.MethodGet, "/readyz").Body.String(), "not ready: shutting down")
}
