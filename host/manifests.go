package host

import (
	"context"

	"github.com/davit-run/davit/host/internal/tool/install"
)

// ManifestOptions says what Manifests prints.
type ManifestOptions struct {
	// Plugin is a plugin's folder, manifest file or image. If empty, the manifests install the host.
	Plugin string
	// Name is that of the host's Deployment, service account and Lease. The default is davit.
	Name string
	// Namespace is the host's. The default is davit-system.
	Namespace string
	// Image is the host's container image or, with a Plugin folder, the image that it was pushed to.
	Image string
	// PluginSelector is the host's share of the Plugins.
	PluginSelector string
	// PullSecrets are NAMESPACE/NAME of the Secrets with which the host pulls the Plugin.
	PullSecrets []string
	// Overrides are files that are merged, in order, into the Plugin's spec.
	Overrides []string
	// ServiceAccount is [NAMESPACE/]NAME of an account to make for the Plugin, which then gets its rights.
	ServiceAccount string
	// TrustedKeys is a file of public keys, of which one must have signed the Plugin's image.
	TrustedKeys string
	// SkipCRDs leaves the CRDs out.
	SkipCRDs bool
	// OnlyCRDs leaves all else out.
	OnlyCRDs bool
}

// Manifests returns YAML that installs a host, or one plugin with the RBAC that the host needs for it.
// The notes are for the person who applies it.
func Manifests(ctx context.Context, opts ManifestOptions) (yaml string, notes []string, err error) {
	return install.Manifests(ctx, install.Options(opts))
}
