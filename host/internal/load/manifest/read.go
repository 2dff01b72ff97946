package manifest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	strictjson "sigs.k8s.io/json"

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
	// File is the manifest's path, or plugins.davit.dev/NAME for a resource.
	File string
	// Err says why the manifest is not valid. Spec is then empty, and so is Name if it is not valid either.
	Err error
}

// object lists every key that a manifest may have. Those of type json.RawMessage are what an API
// server adds, and are ignored.
type object struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Name        string            `json:"name"`
		Labels      map[string]string `json:"labels,omitempty"`
		Annotations map[string]string `json:"annotations,omitempty"`

		Namespace                  json.RawMessage `json:"namespace,omitempty"`
		GenerateName               json.RawMessage `json:"generateName,omitempty"`
		SelfLink                   json.RawMessage `json:"selfLink,omitempty"`
		UID                        json.RawMessage `json:"uid,omitempty"`
		ResourceVersion            json.RawMessage `json:"resourceVersion,omitempty"`
		Generation                 json.RawMessage `json:"generation,omitempty"`
		CreationTimestamp          json.RawMessage `json:"creationTimestamp,omitempty"`
		DeletionTimestamp          json.RawMessage `json:"deletionTimestamp,omitempty"`
		DeletionGracePeriodSeconds json.RawMessage `json:"deletionGracePeriodSeconds,omitempty"`
		OwnerReferences            json.RawMessage `json:"ownerReferences,omitempty"`
		Finalizers                 json.RawMessage `json:"finalizers,omitempty"`
		ManagedFields              json.RawMessage `json:"managedFields,omitempty"`
	} `json:"metadata"`
	Spec   Spec            `json:"spec"`
	Status json.RawMessage `json:"status,omitempty"`
}

// Parse returns the Plugins in the text of a file, valid or not, and passes over other kinds. A document
// counts as a Plugin even if its kind or its apiVersion is misspelt.
func Parse(file string, data []byte) ([]Plugin, error) {
	docs, err := document.Parse(file, data)
	var plugins []Plugin
	for _, doc := range docs {
		if !strings.EqualFold(doc.Text("kind"), Kind) && !strings.HasPrefix(doc.Text("apiVersion"), Group+"/") {
			continue
		}
		p := fromDocument(doc)
		first := slices.IndexFunc(plugins, func(other Plugin) bool { return other.Name == p.Name })
		if first < 0 || p.Name == "" {
			plugins = append(plugins, p)
			continue
		}
		p.Spec, p.Err = Spec{}, doc.Errorf("metadata.name", "%s is declared twice in this file; rename or remove one", p.Name)
		plugins[first] = p
	}
	return plugins, err
}

func fromDocument(doc document.Document) Plugin {
	p := Plugin{File: doc.File}
	if name := doc.Text("metadata", "name"); validName(name) {
		p.Name = name
	}
	var o object
	data, err := doc.JSONFor(reflect.TypeFor[object]())
	p.Err = cmp.Or(err, json.Unmarshal(data, &o))
	if p.Err != nil {
		return p
	}
	p.Labels, p.Annotations = o.Metadata.Labels, o.Metadata.Annotations
	o.Spec.normalize()
	if problem := o.validate(); problem != nil {
		p.Err = doc.Errorf(problem.field, "%s", problem.text)
		return p
	}
	p.Spec = o.Spec
	return p
}

// FromResource reads the JSON spec of a Plugin resource.
func FromResource(name string, spec []byte) Plugin {
	p := Plugin{Name: name, File: Resource + "." + Group + "/" + name}
	o := p.object()
	unknown, err := strictjson.UnmarshalStrict(spec, &o.Spec)
	if err := cmp.Or(err, cmp.Or(unknown...)); err != nil {
		p.Err = fmt.Errorf("%s: spec: %w; correct it, or upgrade this host to the release of the Plugin CRD", p.File, err)
		return p
	}
	o.Spec.normalize()
	// The schema refuses a path too, but whoever writes a resource must never reach the host's files.
	if problem := cmp.Or(unless(o.Spec.Module.Path == "", "spec.module.path", "works only in a plugin folder; set image"), o.validate()); problem != nil {
		p.Err = fmt.Errorf("%s: %s: %s", p.File, problem.field, problem.text)
		return p
	}
	p.Spec = o.Spec
	return p
}

// normalize gives a null config and the namespace "*" the form of a key that was left out.
func (s *Spec) normalize() {
	if string(s.Config) == "null" {
		s.Config = nil
	}
	for i, rule := range s.Permissions {
		if slices.Contains(rule.Namespaces, "*") {
			s.Permissions[i].Namespaces = nil
		}
	}
	for i, rule := range s.Webhooks {
		if slices.Contains(rule.Namespaces, "*") {
			s.Webhooks[i].Namespaces = nil
		}
	}
}

// Resembles reports whether a file that cannot be parsed was probably meant as a manifest. Others,
// such as templates, are ignored.
func Resembles(file string, data []byte) bool {
	return strings.HasPrefix(filepath.Base(file), "plugin.") || bytes.Contains(data, []byte(Kind))
}

// Find returns the Plugins in a file, or in a folder searched in depth. It is an error if there are
// none, or if one is not valid. Of two with one name, one with an image gives way to one with a path: it is
// the resource that "davit manifests" printed for it.
func Find(path string) ([]Plugin, error) {
	tree, err := document.Find(path)
	if err != nil {
		return nil, err
	}
	var plugins []Plugin
	for _, file := range tree.Files {
		data, readErr := document.ReadFile(file)
		found, err := Parse(file, data)
		if err := cmp.Or(readErr, err); err != nil && (file == path || Resembles(file, data)) {
			return nil, err
		}
		for _, p := range found {
			if p.Err != nil {
				return nil, p.Err
			}
		}
		plugins = append(plugins, found...)
	}
	built, files := map[string]bool{}, map[string]string{}
	for _, p := range plugins {
		built[p.Name] = built[p.Name] || p.Spec.Module.Path != ""
	}
	plugins = slices.DeleteFunc(plugins, func(p Plugin) bool { return built[p.Name] && p.Spec.Module.Path == "" })
	for _, p := range plugins {
		if first, twice := files[p.Name]; twice {
			return nil, fmt.Errorf("%s: metadata.name: %s is also the name of a plugin in %s; rename or remove one", p.File, p.Name, first)
		}
		files[p.Name] = p.File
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

// ModuleError prefixes err with the file and the field that name the module.
func (p Plugin) ModuleError(err error) error {
	if p.Spec.Module.Image != "" {
		return fmt.Errorf("%s: spec.module.image: %w", p.File, err)
	}
	return fmt.Errorf("%s: spec.module.path: %w", p.File, err)
}

// MarshalJSON returns the manifest as a Plugin object.
func (p Plugin) MarshalJSON() ([]byte, error) { return json.Marshal(p.object()) }

func (p Plugin) object() object {
	o := object{APIVersion: APIVersion, Kind: Kind, Spec: p.Spec}
	o.Metadata.Name, o.Metadata.Labels, o.Metadata.Annotations = p.Name, p.Labels, maps.Clone(p.Annotations)
	delete(o.Metadata.Annotations, "kubectl.kubernetes.io/last-applied-configuration")
	return o
}
