package sdktest

import (
	"encoding/json"
	"slices"
	"strings"
	"sync"

	"k8s.io/client-go/rest"

	"github.com/davit-run/davit/host"
	"github.com/davit-run/davit/host/controlplane"
	"github.com/davit-run/davit/sdk"
)

// Host returns the running host, for its Status and its Handler.
func (h *Harness) Host() *host.Host {
	h.t.Helper()
	if h.host == nil {
		h.t.Fatal("sdktest: the host is stopped: call StartHost")
	}
	return h.host
}

// Reconciles returns the running host's recent reconciles of a key, oldest first.
func (h *Harness) Reconciles(key sdk.Key) []host.Reconcile {
	h.t.Helper()
	return h.Host().History(key.Kind, key.Namespace, key.Name)
}

// Warnings returns the API server's distinct warnings to the plugin's watches and recent reconciles, such as
// of a field that the CRD lacks or a kind that is deprecated.
func (h *Harness) Warnings() (all []string) {
	h.t.Helper()
	for _, store := range h.Host().Status().Stores {
		all = append(all, store.Warnings...)
	}
	for _, r := range h.Host().History("", "", "") {
		all = append(all, r.Warnings...)
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// Proxy returns the proxy between the host and the API server, which records its requests and can
// delay or fail them. The test's own requests do not pass through it.
func (h *Harness) Proxy() *controlplane.Proxy { return h.proxy }

// RESTConfig returns the configuration of a client with all rights, for what the helpers cannot do.
func (h *Harness) RESTConfig() *rest.Config {
	config := h.plane.RESTConfig()
	config.WarningHandler = rest.NoWarnings{}
	return config
}

// Log returns all that the test's hosts, and so the plugin, have logged.
func (h *Harness) Log() string {
	h.log.mu.Lock()
	defer h.log.mu.Unlock()
	return h.log.text.String()
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

// report shows what the host knew when the test failed.
func (h *Harness) report() {
	const most = 32 << 10
	log := h.Log()
	h.t.Logf("the end of the host's log:\n%s", log[max(len(log)-most, 0):])
	if h.host != nil {
		status, _ := json.Marshal(h.host.Status().Plugins) // the host serves the same as JSON
		h.t.Logf("the plugin's status: %s", status)
	}
}
