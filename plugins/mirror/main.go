// Mirror copies annotated ConfigMaps and Secrets into the namespaces that they select and that opt in.
//
// A source creates its missing copies, and removes all of them before it goes. Each copy looks after
// its own content, and removes itself when it is no longer wanted. The stores hold metadata only,
// so the contents of other objects never enter the host.
package main

import (
	"context"
	"errors"
	"strings"

	"github.com/davit-run/davit/sdk"
)

const (
	toAnnotation     = "mirror.davit.dev/to"
	sourceAnnotation = "mirror.davit.dev/source"
	acceptLabel      = "mirror.davit.dev/accept"
	finalizer        = "mirror.davit.dev/copies"
)

type config struct {
	// KeySecret holds the key that seals copies. It is created with the first copy.
	KeySecret reference `json:"keySecret"`
}

type reference struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// header is the metadata that matters here.
type header struct {
	Metadata struct {
		Name              string   `json:"name"`
		Namespace         string   `json:"namespace"`
		DeletionTimestamp string   `json:"deletionTimestamp,omitempty"`
		Finalizers        []string `json:"finalizers,omitempty"`
		Annotations       struct {
			To     *string `json:"mirror.davit.dev/to,omitempty"`
			Source string  `json:"mirror.davit.dev/source,omitempty"`
			Seal   string  `json:"mirror.davit.dev/seal,omitempty"`
		} `json:"annotations"`
	} `json:"metadata"`
}

func (h *header) terminating() bool { return h.Metadata.DeletionTimestamp != "" }
func (h *header) mirrored() bool    { return h.Metadata.Annotations.To != nil && !h.terminating() }
func (h *header) path() string      { return h.Metadata.Namespace + "/" + h.Metadata.Name }

// content is what is copied. A Secret's values stay in base64.
type content struct {
	Type       string            `json:"type,omitempty"`
	Immutable  bool              `json:"immutable,omitempty"`
	Data       map[string]string `json:"data,omitempty"`
	BinaryData map[string]string `json:"binaryData,omitempty"`
}

type object struct {
	header
	content
}

var namespaces = sdk.Kind[header]("v1", "Namespace")

// mirror is the controller of one kind.
type mirror struct {
	config
	kind    string
	headers sdk.Client[header] // served from the store
	objects sdk.Client[object] // read from the API server
}

func init() {
	sdk.Configure(config{KeySecret: reference{"kube-system", "davit-mirror-key"}}, func(c config) error {
		if c.KeySecret.Namespace == "" || c.KeySecret.Name == "" {
			return errors.New("config.keySecret needs a namespace and a name")
		}
		for _, kind := range []string{"ConfigMap", "Secret"} {
			m := mirror{c, kind, sdk.Kind[header]("v1", kind), sdk.Kind[object]("v1", kind)}
			sdk.For(m.headers, m.reconcile, sdk.MetadataOnly(), sdk.IncludeTerminating(),
				sdk.Index(m.index(), sdk.Path("metadata", "annotations", sourceAnnotation))).
				Watches(m.headers, sdk.WakeReaders(), sdk.MetadataOnly()).
				Watches(namespaces, sdk.WakeReaders(), sdk.MetadataOnly(), sdk.Changes("metadata.labels")).
				Watches(keys, sdk.WakeReaders(), sdk.InNamespaces(c.KeySecret.Namespace), sdk.ObjectName(c.KeySecret.Name))
		}
		return nil
	})
}

func main() {}

func (m mirror) index() string { return strings.ToLower(m.kind) + "-source" }

func (m mirror) reconcile(ctx context.Context, h *header) (sdk.Result, error) {
	isCopy, err := m.isCopy(ctx, h)
	switch {
	case err != nil:
		return sdk.Done, err
	case isCopy && !h.terminating():
		if h.mirrored() {
			sdk.Warning(ctx, "NotMirrored", "This object is a copy of "+h.Metadata.Annotations.Source+", and a copy is not copied again.")
		}
		return sdk.Done, m.maintainCopy(ctx, h)
	case h.mirrored():
		return sdk.Done, m.createCopies(ctx, h)
	}
	return sdk.Done, m.release(ctx, h)
}
