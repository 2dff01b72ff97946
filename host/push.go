package host

import (
	"context"

	"github.com/davit-run/davit/host/internal/tool/install"
)

// Push publishes the plugin in a folder or manifest file as an OCI artifact, with its manifest and CRDs.
// It refuses what Check refuses, unless the plugin only fails to start without the Secrets of its configFrom.
// It uses the logins of "docker login", and returns image with its digest added.
func Push(ctx context.Context, path, image string) (pinned string, err error) {
	return install.Push(ctx, path, image, DefaultConfig().CacheDir)
}
