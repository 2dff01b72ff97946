// Demo is "make demo": it shows bin/davit running the website example on a local control plane.
// It runs from the root of the repository, after "make build".
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/davit-run/davit/host/controlplane"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
	fmt.Println("\nThe host and the control plane have stopped.")
}

func run(ctx context.Context) (err error) {
	dir, err := os.MkdirTemp("", "davit-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	plugins := filepath.Join(dir, "plugins")
	if err := os.CopyFS(plugins, os.DirFS("bin/plugins/website")); err != nil {
		return fmt.Errorf("copying the website plugin: %w; run make build first", err)
	}

	heading("Start a control plane on loopback")
	plane, err := controlplane.Start(ctx, controlplane.Options{Progress: os.Stdout})
	if err != nil {
		return err
	}
	defer plane.Stop()
	if err := controlplane.InstallCRDs(ctx, plane.RESTConfig(), plugins); err != nil {
		return err
	}

	heading("Start the host: davit run --plugin-dir " + plugins)
	h, err := startHost(plane.Kubeconfig(), plugins)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, h.stop()) }()
	s, err := newStory(plane, h, dir, filepath.Join(plugins, "website.wasm"))
	if err != nil {
		return err
	}
	for _, step := range []func(context.Context) error{s.load, s.create, s.drift, s.breakModule, s.swap, s.takeBack, s.inspect} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func heading(text string) { fmt.Printf("\n== %s\n", text) }
