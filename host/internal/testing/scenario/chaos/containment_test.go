//go:build unix

package chaos

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/davit-run/davit/host/internal/testing/hosttest"
	w "github.com/davit-run/davit/host/internal/testing/wasmtest"
)

// writePlugin writes a plugin that reconciles the Namespace default each second by running body.
func writePlugin(t *testing.T, dir, name, limits, body string) {
	tiny{name: name, limits: limits, watch: `"kind":"Namespace","objectName":"default"`, resync: `,"resyncMillis":1000`, body: body, outcome: "done"}.write(t, dir)
}

func TestRunawayPluginsFailAloneAndDoNotDelayShutdown(t *testing.T) {
	f := newFleet(t, 2*shortLease)
	f.pluginDir, f.flags = t.TempDir(), []string{"--shutdown-grace", "100ms"}
	causes := map[string]string{"loops": "deadline of 300ms", "recurses": "deadline of 300ms", "overflows": "stack overflow", "allocates": "memory limit of 32Mi"}
	writePlugin(t, f.pluginDir, "loops", "{timeout: 300ms}", w.Forever(""))
	writePlugin(t, f.pluginDir, "recurses", "{timeout: 300ms}", w.Const32(200)+w.Call(recurse))
	writePlugin(t, f.pluginDir, "overflows", "{}", w.Const32(-1)+w.Call(recurse))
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
