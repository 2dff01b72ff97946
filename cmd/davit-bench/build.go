package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/prometheus/common/model"
)

const (
	module        = "github.com/davit-run/davit"
	websiteName   = "website"
	websiteSource = module + "/examples/website"
)

const podManifest = `apiVersion: davit.dev/v1alpha1
kind: Plugin
metadata: {name: %[1]s}
spec:
  module: {path: %[1]s.wasm}
  permissions:
    - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch]}
`

func goTool(ctx context.Context, env []string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, "go", args...)
	var problems strings.Builder
	cmd.Env, cmd.Stderr = append(os.Environ(), env...), &problems
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("go %s (run the benchmark inside Davit's checkout): %w\n%s", strings.Join(args, " "), err, &problems)
	}
	return strings.TrimSpace(string(out)), nil
}

func (b *bench) buildPrograms(ctx context.Context) (err error) {
	b.logf("Building davit and the baseline")
	if _, err := goTool(ctx, nil, "build", "-o", b.work+"/", module+"/cmd/davit", module+"/cmd/davit-bench/baseline"); err != nil {
		return err
	}
	b.facts, err = machineFacts(ctx)
	return err
}

// buildModule builds the Website example, the Pod webhooks, or else a Pod controller with name linked into it.
func (b *bench) buildModule(ctx context.Context, name string) error {
	source, flags := module+"/cmd/davit-bench/plugin", "-s -w -X main.name="+name
	switch {
	case name == websiteName:
		source, flags = websiteSource, "-s -w"
	case strings.HasPrefix(name, operatorPrefix):
		source = module + "/cmd/davit-bench/baseline"
	case name == admitterName:
		source, flags = admitterSource, "-s -w"
	}
	_, err := goTool(ctx, []string{"GOOS=wasip1", "GOARCH=wasm"}, "build", "-buildmode=c-shared", "-trimpath", "-buildvcs=false", "-ldflags", flags, "-o", b.modulePath(name), source)
	return err
}

func (b *bench) modulePath(name string) string { return filepath.Join(b.work, name+".wasm") }

func websiteDir(ctx context.Context) (string, error) {
	return goTool(ctx, nil, "list", "-f", "{{.Dir}}", websiteSource)
}

// pluginDir makes a new folder with the named plugins, whose modules have been built.
func (b *bench) pluginDir(ctx context.Context, names []string) (string, error) {
	dir, err := os.MkdirTemp(b.scratch, "plugins-")
	if err != nil {
		return "", err
	}
	for _, name := range names {
		manifest := fmt.Appendf(nil, podManifest, name)
		if name == admitterName {
			manifest = []byte(admitterManifest)
		}
		if name == websiteName {
			source, err := websiteDir(ctx)
			if err != nil {
				return "", err
			}
			manifest, err = os.ReadFile(filepath.Join(source, "plugin.yaml"))
			if err != nil {
				return "", err
			}
		}
		if err := os.WriteFile(filepath.Join(dir, name+".yaml"), manifest, 0o644); err != nil {
			return "", err
		}
		if err := b.installModule(name, dir, name); err != nil {
			return "", err
		}
	}
	return dir, nil
}

// installModule makes a module that has been built the one of a plugin, in one step.
func (b *bench) installModule(built, dir, plugin string) error {
	source, err := filepath.Abs(b.modulePath(built))
	if err != nil {
		return err
	}
	link := filepath.Join(dir, ".next")
	if err := os.Symlink(source, link); err != nil {
		return err
	}
	return os.Rename(link, filepath.Join(dir, plugin+".wasm"))
}

// prepare builds modules, and fills the compile cache by running them once.
func (b *bench) prepare(ctx context.Context, c *cluster, names []string) error {
	for _, name := range names {
		if err := b.buildModule(ctx, name); err != nil {
			return err
		}
	}
	p, err := b.start(ctx, c, launch{side: davit, controllers: names})
	if err != nil {
		return err
	}
	defer p.kill()
	if err := p.awaitReady(ctx); err != nil {
		return err
	}
	// After five minutes a host is ready even if it still compiles.
	return poll(ctx, time.Second, func() (bool, error) {
		loading, err := p.metric(ctx, "davit_plugin_state", func(labels model.Metric) bool { return labels["state"] == "Loading" })
		return loading == 0, err
	})
}

// podControllers returns the names of n controllers.
func podControllers(n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprint("pods", i+1)
	}
	return names
}
