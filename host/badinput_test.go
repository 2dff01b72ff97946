package host_test

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/davit-run/davit/host"
	"github.com/davit-run/davit/host/controlplane"
	"github.com/davit-run/davit/host/internal/testing/wasmtest"
	"github.com/davit-run/davit/host/internal/wasm/engine"
)

func TestEachBadPluginGetsOneMessageAndStopsNoOther(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	noExport, unknownImport, otherABI := e.guest("").module(), e.guest("").module(), e.guest("")
	noExport.Functions[1].Name = ""
	unknownImport.Imports = append(unknownImport.Imports, wasmtest.Import{Module: "env", Name: "launch"})
	otherABI.abi = 2
	bad := map[string]struct{ module, spec, want string }{
		"not-wasm":   {module: "#!/bin/sh\necho hello\n", want: "spec.module.path"},
		"no-export":  {module: string(noExport.Bytes()), want: "davit_reconcile"},
		"import":     {module: string(unknownImport.Bytes()), want: "launch"},
		"other-abi":  {module: otherABI.wasm(), want: "ABI version 2"},
		"huge":       {want: "the limit for a module"},
		"wrong-key":  {spec: "suspended: true", want: `spec.suspended: unknown key; did you mean "suspend"?`},
		"wrong-type": {spec: "limits: {concurrency: many}", want: "spec.limits.concurrency: must be a whole number"},
	}
	for name, b := range bad {
		e.write(name+"/m.wasm", b.module)
		e.write(name+"/plugin.yaml", e.manifest(name, "path: m.wasm", b.spec))
	}
	e.must(os.Truncate(filepath.Join(e.dir, "huge/m.wasm"), engine.MaxModuleSize+1))
	e.write("unparsable/plugin.yaml", "kind: [")
	e.write("other/chart.yaml", "{{ if }}: [")
	e.write("other/sample.yaml", "{apiVersion: v1, kind: ConfigMap}")
	waiting := e.guest("waiting")
	waiting.watch = `{"name":"absent","controller":"main","apiVersion":"absent.example.com/v1","kind":"Thing"}`
	e.install("waiting", waiting, "  - {apiGroups: [absent.example.com], resources: [things], verbs: [list, watch]}")
	e.install("good", e.guest("good"))

	h := e.start(plane.RESTConfig())
	h.await("", host.PluginFailed, "unparsable/plugin.yaml: not valid YAML")
	h.await("waiting", host.PluginWaiting, "watch absent")
	for name, b := range bad {
		e.contains(h.await(name, host.PluginFailed, b.want).Error, filepath.Join(e.dir, name, "plugin.yaml"))
	}
	e.wantServedBy("good")
	e.eventually(func() error {
		ready := h.serve(http.MethodGet, "/readyz")
		return unless(ready.Code == http.StatusOK, "%s", ready.Body)
	})
	if n := strings.Count(h.log.String(), "level=ERROR"); n != len(bad)+1 {
		t.Errorf("%d errors were logged for %d bad manifests", n, len(bad)+1)
	}
	e.contains(fmt.Sprint(h.WaitIdle(t.Context())), "plugin.yaml")
}

func TestAnUnreachableClusterGivesOneMessageAndTheHostKeepsTrying(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	e.install("app", e.guest("1"))
	proxy := e.proxy()
	var attempts atomic.Int32
	restore := proxy.Intercept(func(controlplane.Request, http.ResponseWriter, func(http.ResponseWriter)) {
		attempts.Add(1)
		panic(http.ErrAbortHandler)
	})
	h := e.start(proxy.RESTConfig(), withElection, withResources)
	e.eventually(func() error { return unless(attempts.Load() >= 4, "the host has stopped trying") })

	want := "cannot reach the API server at " + proxy.RESTConfig().Host
	e.contains(h.log.String(), want, "check that the cluster is up")
	e.contains(h.serve(http.MethodGet, "/readyz").Body.String(), "not ready", want)
	if log := h.log.String(); strings.Count(log, "level=ERROR")+strings.Count(log, "level=WARN") != 1 || h.serve(http.MethodGet, "/healthz").Code != http.StatusOK {
		t.Errorf("want one message and a healthy host")
	}
	restore()
	e.wantServedBy("1")
}

func TestAHostThatCannotStartSaysWhatToChange(t *testing.T) {
	e := env{TB: t, dir: t.TempDir()}
	e.write("broken", "clusters: 3")
	t.Setenv("KUBECONFIG", filepath.Join(e.dir, "none"))
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	e.must(err)
	defer taken.Close()
	for want, adjust := range map[string]func(*host.Config){
		"no cluster is configured":         func(c *host.Config) { c.Kubeconfig = "" },
		"name another with --kubeconfig":   func(c *host.Config) { c.Kubeconfig = filepath.Join(e.dir, "broken") },
		`context "prod" does not exist`:    func(c *host.Config) { c.Context = "prod" },
		"correct --plugin-dir":             func(c *host.Config) { c.PluginDir = filepath.Join(e.dir, "none") },
		"leaseDuration: must be at least":  func(c *host.Config) { c.LeaseDuration = 0 },
		"choose another with --admin-addr": func(c *host.Config) { c.AdminAddr = taken.Addr().String() },
	} {
		config := host.DefaultConfig()
		config.Kubeconfig = plane.Kubeconfig()
		adjust(&config)
		h, err := host.New(config)
		if err == nil {
			err = h.Run(t.Context())
		}
		e.contains(fmt.Sprint(err), want)
	}
}
