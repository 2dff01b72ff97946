package manifest

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/davit-run/davit/host/internal/load/document"
)

// The type of a Plugin.
const (
	Group      = "davit.dev"
	Version    = "v1alpha1"
	APIVersion = Group + "/" + Version
	Kind       = "Plugin"
	Resource   = "plugins"
)

// Plugin is a manifest that has been read.
type Plugin struct {
	Name        string
	Labels      map[string]string
	Annotations map[string]string
	Spec        Spec
	// File is where it was read.
	File string
}

// object lists every key that a manifest may have. Those of type json.RawMessage are what an API
// server adds, and are ignored.
type object struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Name        string            `json:"name"`
		Labels      map[string]string `json:"labels"`
		Annotations map[string]string `json:"annotations"`

		Namespace                  json.RawMessage `json:"namespace"`
		GenerateName               json.RawMessage `json:"generateName"`
		SelfLink                   json.RawMessage `json:"selfLink"`
		UID                        json.RawMessage `json:"uid"`
		ResourceVersion            json.RawMessage `json:"resourceVersion"`
		Generation                 json.RawMessage `json:"generation"`
		CreationTimestamp          json.RawMessage `json:"creationTimestamp"`
		DeletionTimestamp          json.RawMessage `json:"deletionTimestamp"`
		DeletionGracePeriodSeconds json.RawMessage `json:"deletionGracePeriodSeconds"`
		OwnerReferences            json.RawMessage `json:"ownerReferences"`
		Finalizers                 json.RawMessage `json:"finalizers"`
		ManagedFields              json.RawMessage `json:"managedFields"`
	} `json:"metadata"`
	Spec   Spec            `json:"spec"`
	Status json.RawMessage `json:"status"`
}

// IsPlugin reports whether a document is meant as a Plugin, even if its kind or apiVersion is misspelt.
func IsPlugin(doc document.Document) bool {
	return strings.EqualFold(doc.Text("kind"), Kind) || strings.HasPrefix(doc.Text("apiVersion"), Group+"/")
}

// Decode reads and validates a Plugin. Even with an error, the result has the name if that is valid.
func Decode(doc document.Document) (Plugin, error) {
	p := Plugin{File: doc.File}
	if name := doc.Text("metadata", "name"); validName(name) {
		p.Name = name
	}
	var o object
	if err := doc.Decode(&o); err != nil {
		return p, err
	}
	p.Labels, p.Annotations = o.Metadata.Labels, o.Metadata.Annotations
	if string(o.Spec.Config) == "null" {
		o.Spec.Config = nil
	}
	for i, rule := range o.Spec.Permissions {
		if slices.Contains(rule.Namespaces, "*") {
			o.Spec.Permissions[i].Namespaces = nil
		}
	}
	if problem := o.validate(); problem != nil {
		return p, doc.Errorf(problem.field, "%s", problem.text)
	}
	p.Spec = o.Spec
	return p, nil
}

// Parse returns the Plugins in the content of a file, and passes over other kinds.
func Parse(file string, data []byte) ([]Plugin, error) {
	docs, err := document.Parse(file, data)
	if err != nil {
		return nil, err
	}
	var plugins []Plugin
	for _, doc := range docs {
		if IsPlugin(doc) {
			p, err := Decode(doc)
			if err != nil {
				return nil, err
			}
			plugins = append(plugins, p)
		}
	}
	return plugins, nil
}

// Resembles reports whether a file that cannot be parsed was probably meant as a manifest. Others,
// such as templates, are none of the host's business.
func Resembles(file string, data []byte) bool {
	return strings.HasPrefix(filepath.Base(file), "plugin.") || document.Mentions(data, Kind)
}

// Find returns the Plugins in a file, or in a folder searched in depth. It is an error if there are none.
func Find(path string) ([]Plugin, error) {
	tree, err := document.Find(path)
	if err != nil {
		return nil, err
	}
	var plugins []Plugin
	files := map[string]string{}
	for _, file := range tree.Files {
		data, err := document.ReadFile(file, document.MaxSize)
		var found []Plugin
		if err == nil {
			found, err = Parse(file, data)
		}
		if err != nil && (file == path || Resembles(file, data)) {
			return nil, err
		}
		for _, p := range found {
			if first, twice := files[p.Name]; twice {
				return nil, fmt.Errorf("%s: metadata.name: %s is also the name of a plugin in %s; rename or remove one", file, p.Name, first)
			}
			files[p.Name] = file
		}
		plugins = append(plugins, found...)
	}
	if len(plugins) == 0 {
		return nil, fmt.Errorf("%s holds no manifest with kind: Plugin and apiVersion: %s; name a plugin's folder or its plugin.yaml", path, APIVersion)
	}
	return plugins, nil
}

// ModulePath returns the path of the module's file, or "" if the module is an image.
func (p Plugin) ModulePath() string {
	path := filepath.FromSlash(p.Spec.Module.Path)
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(p.File), path)
}

// MarshalJSON returns the manifest as a Plugin object.
func (p Plugin) MarshalJSON() ([]byte, error) {
	type metadata struct {
		Name        string            `json:"name"`
		Labels      map[string]string `json:"labels,omitempty"`
		Annotations map[string]string `json:"annotations,omitempty"`
	}
	annotations := map[string]string{}
	for key, value := range p.Annotations {
		if key != "kubectl.kubernetes.io/last-applied-configuration" {
			annotations[key] = value
		}
	}
	return json.Marshal(struct {
		APIVersion string   `json:"apiVersion"`
		Kind       string   `json:"kind"`
		Metadata   metadata `json:"metadata"`
		Spec       Spec     `json:"spec"`
	}{APIVersion, Kind, metadata{p.Name, p.Labels, annotations}, p.Spec})
}
