//go:build unix

package chaos

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/testing/hosttest"
	w "github.com/davit-run/davit/host/internal/testing/wasmtest"
)

// writePlugin writes a plugin that reconciles the Namespace default by running body. Function 4 is
// its own: it calls itself twice, with an argument that is one less each time.
func writePlugin(t *testing.T, dir, name, limits, body string) {
	const (
		declared = `{"abi":1,"controllers":[{"name":"main","resyncMillis":1000}],"watches":[{"name":"own","controller":"main","apiVersion":"v1","kind":"Namespace","objectName":"default","wake":{}}]}`
		done     = `{"outcome":"done"}`
	)
	output := func(offset, length int) string {
		return w.Const64(offset) + w.Const64(length) + w.Call(1) + w.Const32(0)
	}
	deeper := w.Get(0) + w.Const32(1) + "\x6b" + w.Call(4)
	module := w.Module{
		Data: declared + done,
		Imports: []w.Import{
			{Module: abi.ImportModule, Name: abi.ImportDirectRead, Params: w.I64 + w.I64, Results: w.I64},
			{Module: abi.ImportModule, Name: abi.ImportDirectReturn, Params: w.I64 + w.I64},
		},
		Functions: []w.Function{
			{Name: abi.ExportInit, Results: w.I32, Body: output(0, len(declared))},
			{Name: abi.ExportReconcile, Results: w.I32, Body: body + output(len(declared), len(done))},
			{Params: w.I32, Body: w.Get(0) + w.If(deeper+deeper)},
		},
	}
	manifest := fmt.Appendf(nil, `{apiVersion: davit.dev/v1alpha1, kind: Plugin, metadata: {name: %s}, spec: {module: {path: %[1]s.wasm}, limits: %s,
  permissions: [{apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}]}}`, name, limits)
	hosttest.Must(t, errors.Join(os.WriteFile(filepath.Join(dir, name+".wasm"), module.Bytes(), 0o600), os.WriteFile(filepath.Join(dir, name+".yaml"), manifest, 0o600)))
}

func TestRunawayPluginsFailAloneAndDoNotDelayShutdown(t *testing.T) {
	f := newFleet(t, 2*shortLease)
	f.pluginDir, f.flags = t.TempDir(), []string{"--shutdown-grace", "100ms"}
	causes := map[string]string{"loops": "deadline of 300ms", "recurses": "deadline of 300ms", "overflows": "stack overflow", "allocates": "memory limit of 32Mi"}
	writePlugin(t, f.pluginDir, "loops", "{timeout: 300ms}", w.Forever(""))
	writePlugin(t, f.pluginDir, "recurses", "{timeout: 300ms}", w.Const32(200)+w.Call(4))
	writePlugin(t, f.pluginDir, "overflows", "{}", w.Const32(-1)+w.Call(4))
	writePlugin(t, f.pluginDir, "allocates", "{memory: 32Mi}", w.Forever(w.Const32(1)+w.MemoryGrow+w.Const32(-1)+"\x46"+w.If(w.Unreachable)))
	writePlugin(t, f.pluginDir, "stuck", "{timeout: 1h}", w.Forever(""))
	writePlugin(t, f.pluginDir, "healthy", "{}", "")
	p := f.startLeader()
	began := time.Now()

	hosttest.Await(t, func() error {
		plugins := p.Status().Plugins
		problems := []error{hosttest.Expect(len(plugins) == 6, "%d plugins run", len(plugins)), hosttest.Expect(time.Since(began) > f.ledger.lease, "no renewal was needed yet")}
		for _, plugin := range plugins {
			if len(plugin.Controllers) != 1 {
				return fmt.Errorf("%s does not run: %s", plugin.Name, plugin.Error)
			}
			c := plugin.Controllers[0]
			ok := c.Failures >= 2 && strings.Contains(c.LastError, causes[plugin.Name])
			switch plugin.Name {
			case "healthy":
				ok = c.Reconciles >= 3 && c.Failures == 0
			case "stuck":
				ok = c.Running == 1
			}
			problems = append(problems, hosttest.Expect(ok, "%s: %+v", plugin.Name, c))
		}
		return errors.Join(problems...)
	})
	if term := p.Status().Leadership.Term; term != 1 || !p.leads() {
		t.Errorf("the lease was lost: term %d", term)
	}
	p.Terminate()
	if !strings.Contains(p.Log(), "released the lease") {
		t.Error("the lease was not released")
	}
}
