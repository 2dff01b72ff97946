package host

import (
	"context"
	"time"

	"github.com/davit-run/davit/host/internal/api/kube"
	"github.com/davit-run/davit/host/internal/load/leftover"
)

// ReleaseOptions says which finalizers Release removes. Set Plugin, Finalizers or both.
type ReleaseOptions struct {
	// Kubeconfig and Context are as in Config.
	Kubeconfig, Context string
	// Plugin is a plugin's folder, manifest file or image, or the name of a Plugin resource. The search
	// is for its finalizers, in what it was permitted to change.
	Plugin string
	// Finalizers are searched for in the whole cluster or, with Plugin, narrow its finalizers.
	Finalizers []string
	// DryRun only finds the objects.
	DryRun bool
	// Force goes on even though a Plugin resource that is not suspended lists one of the finalizers.
	Force bool
}

// Release removes a plugin's finalizers, and no others, from the objects that carry them. The clean-up
// that they stood for does not happen. It returns the objects that it released, even with an error.
func Release(ctx context.Context, opts ReleaseOptions) ([]Leftover, error) {
	config, _, err := loadCluster(opts.Kubeconfig, opts.Context)
	if err != nil {
		return nil, err
	}
	client, err := kube.New(config, func(string, int, time.Duration) {})
	if err != nil {
		return nil, err
	}
	defer client.Close()
	return leftover.Request{Plugin: opts.Plugin, Finalizers: opts.Finalizers, DryRun: opts.DryRun, Force: opts.Force}.Run(ctx, client)
}
