package chaos

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/procfs"

	"github.com/davit-run/davit/host/internal/testing/hosttest"
	w "github.com/davit-run/davit/host/internal/testing/wasmtest"
)

func TestModulesThatCompileForMinutesHoldUpNoLoadAndEndWithTheirPluginOrTheHost(t *testing.T) {
	f := newFleet(t, endlessLease)
	cache := t.TempDir()
	f.pluginDir, f.flags = t.TempDir(), []string{"--cache-dir", cache, "--memory-budget", "4Gi"}
	writeSlow := func(name string) {
		tiny{name: name, limits: "{}", watch: `"kind":"Namespace"`, outcome: name, more: []w.Function{w.Branches(30_000)}}.write(t, f.pluginDir)
	}
	awaitCompilers := func(want ...string) {
		hosttest.Await(t, func() error {
			all, err := procfs.AllProcs()
			var plugins []string
			for _, process := range all {
				if args, _ := process.CmdLine(); len(args) == 5 && args[1] == "compile-module" && strings.HasPrefix(args[4], cache) {
					plugins = append(plugins, args[2])
				}
			}
			slices.Sort(plugins)
			return errors.Join(err, hosttest.Expect(slices.Equal(plugins, want), "%q are being compiled", plugins))
		})
	}
	writeSlow("first")
	writeSlow("second")
	p := f.start()
	awaitCompilers("first", "second")

	writePlugin(t, f.pluginDir, "healthy", "{}", "")
	hosttest.Eventually(t, "the healthy plugin is loaded", func() bool { return strings.Contains(p.Log(), "plugin loaded") })
	hosttest.Must(t, os.Remove(filepath.Join(f.pluginDir, "first.yaml")))
	awaitCompilers("second")
	p.Terminate()
	awaitCompilers()
	if strings.Contains(p.Log(), "reached its limit") {
		t.Error("a compiler ran until its limit")
	}
}
