package install

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/davit-run/davit/host/internal/load/bundle"
	"github.com/davit-run/davit/host/internal/load/document"
	"github.com/davit-run/davit/host/internal/load/manifest"
	"github.com/davit-run/davit/host/internal/load/oci"
)

// pluginManifests puts each Plugin last, so that its kinds and rights exist when a host sees it.
func pluginManifests(ctx context.Context, o Options) (yaml string, notes []string, err error) {
	bundles, err := bundle.Open(ctx, o.Plugin)
	if err != nil {
		return "", nil, err
	}
	if o.Image != "" && len(bundles) > 1 {
		return "", nil, fmt.Errorf("--image: %s holds %d plugins; name the folder of one", o.Plugin, len(bundles))
	}
	var objects []any
	for _, b := range bundles {
		b.Spec.Module, err = withImageOptions(b.Spec.Module, o)
		if err != nil {
			return "", nil, err
		}
		for _, crd := range b.CRDs {
			objects = append(objects, crd)
		}
		for _, g := range grants(b.Plugin, o) {
			objects = append(objects, g.objects()...)
		}
		if b.Spec.Module.Image != "" {
			objects = append(objects, b.Plugin)
		} else {
			notes = append(notes, fmt.Sprintf("There is no Plugin resource for %s, because its module is a file: these objects suit a host with --plugin-dir. "+
				"For a Plugin resource, run davit push and name the image, or pass it as --image.", b.Name))
		}
	}
	data, err := document.ToYAML(objects...)
	return string(data), notes, err
}

// withImageOptions applies --image and --pull-secret.
func withImageOptions(m manifest.Module, o Options) (manifest.Module, error) {
	if o.Image != "" {
		if _, err := oci.ParseReference(o.Image); err != nil {
			return m, fmt.Errorf("--image: %w", err)
		}
		m.Path, m.Image = "", o.Image
	}
	for _, secret := range o.PullSecrets {
		namespace, name, qualified := strings.Cut(secret, "/")
		if !qualified {
			namespace, name = o.Namespace, secret
		}
		if namespace == "" || name == "" || m.Image == "" {
			return m, errors.New("--pull-secret: must be NAME or NAMESPACE/NAME, for a plugin that has an image")
		}
		m.PullSecrets = append(m.PullSecrets, manifest.Ref{Namespace: namespace, Name: name})
	}
	return m, nil
}
