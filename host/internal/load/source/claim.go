// Package source follows the places where plugins are declared: the plugin folder, Plugin resources,
// and the Secrets that their manifests name.
package source

import (
	"encoding/json"
	"fmt"

	"github.com/davit-run/davit/host/internal/load/manifest"
)

// Claim is one declaration of a plugin. Several claims may have the same name.
type Claim struct {
	// Plugin has File set to the manifest's path, or to plugins.davit.dev/NAME. With Err it has no
	// Spec, and no Name if not even that could be read.
	manifest.Plugin
	Err error

	// Digest is that of the file at spec.module.path, unless ModuleErr says why there is none.
	Digest    string
	ModuleErr error

	// Resource is nil for a claim from the folder.
	Resource *Resource
}

// Same reports whether two claims ask for the same.
func (c Claim) Same(other Claim) bool { return c.identity() == other.identity() }

func (c Claim) identity() string {
	spec, _ := json.Marshal(c.Spec) // it was read from JSON
	return fmt.Sprintf("%q %q %s %v %s %v", c.Name, c.File, spec, c.Err, c.Digest, c.ModuleErr)
}

// Snapshot is all that a source declares.
type Snapshot struct {
	Claims []Claim
	// Err says why the source cannot be read. Claims are then the last that were known.
	Err error
}
