package host

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/api/kube"
	"github.com/davit-run/davit/host/internal/observe/admin"
	"github.com/davit-run/davit/host/internal/tool/diff"
)

// DiffOptions says what Diff tries, and where.
type DiffOptions struct {
	// Kubeconfig and Context are as in Config.
	Kubeconfig, Context string
	// Plugin is a plugin's folder, manifest file or image. Overrides are as in ManifestOptions.
	Plugin    string
	Overrides []string
	// Namespace and Key narrow the keys. Key is NAME, KIND/NAME or KIND/NAMESPACE/NAME.
	Namespace, Key string
	// Progress, if set, gets a line every few seconds.
	Progress io.Writer
}

// DiffReport is what a version would do. Its String method gives what "davit diff" prints.
type DiffReport = diff.Report

// Diff reconciles each key of a plugin once against a live cluster, and changes nothing. It uses the
// caller's credentials, within the manifest's permissions. A reconcile that fails is in the report, and is no error.
func Diff(ctx context.Context, opts DiffOptions) (DiffReport, error) {
	filter, err := opts.filter()
	if err != nil {
		return DiffReport{}, err
	}
	cluster, _, err := loadCluster(opts.Kubeconfig, opts.Context)
	if err != nil {
		return DiffReport{}, err
	}
	client, err := kube.New(cluster, func(string, int, time.Duration) {})
	if err != nil {
		return DiffReport{}, err
	}
	defer client.Close()
	if err := (&contact{client: client, server: cluster.Host}).try(ctx); err != nil {
		return DiffReport{}, err
	}
	c := DefaultConfig()
	return diff.Run(ctx, diff.Options{
		Plugin: opts.Plugin, Overrides: opts.Overrides, Filter: filter, Progress: cmp.Or(opts.Progress, io.Discard),
		Cluster: cluster, CacheDir: c.CacheDir, MaxStores: c.MaxStores, WatchTimeout: c.WatchTimeout,
	})
}

func (o DiffOptions) filter() (diff.Filter, error) {
	parts := strings.Split(o.Key, "/")
	f := diff.Filter{Namespace: o.Namespace, Name: parts[len(parts)-1]}
	if len(parts) > 3 || o.Key != "" && slices.Contains(parts, "") {
		return f, errors.New("--key: must be NAME, KIND/NAME or KIND/NAMESPACE/NAME, such as website/hello")
	}
	if len(parts) > 1 {
		f.Kind = func(k abi.Key) bool { return admin.NamesKind(parts[0], k) }
	}
	if len(parts) == 3 {
		f.Namespace = parts[1]
	}
	return f, nil
}
