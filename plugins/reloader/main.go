// Reloader restarts a Deployment when a ConfigMap or Secret that it references changes.
//
// It compares content, not events. A digest of each reference is kept on the Deployment and written
// in the same patch as the restart, so a change restarts it once, whichever host sees it and when.
package main

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/davit-run/davit/sdk"
)

const (
	enabledLabel        = "reloader.davit.dev/enabled"
	seenAnnotation      = "reloader.davit.dev/seen"
	restartedAnnotation = "reloader.davit.dev/restartedAt"

	restarts = sdk.Counter("reloader_restarts_total")
)

type config struct {
	// Namespaces narrows the watches, so that the permissions can be narrowed too.
	Namespaces []string `json:"namespaces"`
	// KeySecret holds the key of the digests. It is created on first use.
	KeySecret struct {
		Namespace string `json:"namespace"`
		Name      string `json:"name"`
	} `json:"keySecret"`
}

// content is what Pods see of a ConfigMap or Secret. A Secret's values stay in base64.
type content struct {
	Data       map[string]string `json:"data,omitempty"`
	BinaryData map[string]string `json:"binaryData,omitempty"`
}

var (
	deployments = sdk.Kind[deployment]("apps/v1", "Deployment")
	configMaps  = sdk.Kind[content]("v1", "ConfigMap")
	secrets     = sdk.Kind[content]("v1", "Secret")
)

func main() {}

func init() {
	var defaults config
	defaults.KeySecret.Namespace, defaults.KeySecret.Name = "kube-system", "davit-reloader-key"
	sdk.Configure(defaults, func(c config) error {
		if c.KeySecret.Namespace == "" || c.KeySecret.Name == "" {
			return errors.New("config.keySecret needs a namespace and a name")
		}
		scope := sdk.InNamespaces(c.Namespaces...)
		sdk.For(deployments, c.reconcile, scope, sdk.LabelSelector(enabledLabel+"=true"),
			sdk.Changes("spec.template.spec", sdk.Path("metadata", "annotations", seenAnnotation))).
			Watches(configMaps, sdk.WakeReaders(), scope, sdk.MetadataOnly()).
			Watches(secrets, sdk.WakeReaders(), scope, sdk.MetadataOnly()).
			OnLeave(forget)
		return nil
	})
}

func (c config) reconcile(ctx context.Context, d *deployment) (sdk.Result, error) {
	key, err := c.key(ctx)
	if err != nil {
		return sdk.Done, err
	}
	digest := digester{key, d.Metadata.UID}
	before, now := digest.parse(d.Metadata.Annotations.Seen), digest.newRecord()

	var changed []string
	references := d.Spec.Template.Spec.references()
	for _, ref := range slices.SortedFunc(maps.Keys(references), compareReferences) {
		was, known := before.Digests[ref.String()]
		is := missing
		switch found, err := ref.get(ctx, d.Metadata.Namespace); {
		case err == nil:
			is = digest.of(ref, found)
		case !errors.Is(err, sdk.ErrNotFound):
			return sdk.Done, err
		case known && references[ref] == required:
			is = was // new Pods could not start, so wait until it is back
		}
		now.Digests[ref.String()] = is
		if known && is != was {
			changed = append(changed, ref.String())
		}
	}

	d.Metadata.Annotations.Seen = now.String()
	if len(changed) > 0 {
		d.Spec.Template.Metadata.Annotations.RestartedAt = time.Now().UTC().Format(time.RFC3339Nano)
	}
	if err := deployments.Save(ctx, d); err != nil || len(changed) == 0 {
		return sdk.Done, sdk.IgnoreNotFound(err)
	}
	cause := strings.Join(changed, ", ")
	slog.InfoContext(ctx, "restarted", "changed", cause)
	sdk.Event(ctx, "Restarted", "Restarted because of a change to "+cause+".")
	restarts.Add(ctx, 1)
	return sdk.Done, nil
}

// forget removes the record from a Deployment that opts out, so that opting in again restarts nothing.
// The restart's time stays, since removing that would be another restart.
func forget(ctx context.Context, end sdk.End[deployment]) error {
	d, err := deployments.Get(ctx, end.Key.Namespace, end.Key.Name)
	if err == nil {
		d.Metadata.Annotations.Seen = ""
		err = deployments.Save(ctx, d)
	}
	return sdk.IgnoreNotFound(err)
}
