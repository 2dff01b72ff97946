package crdgen

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"go.yaml.in/yaml/v3"
	k8sschema "k8s.io/apimachinery/pkg/runtime/schema"
)

// file is one that may hold CRDs.
type file struct {
	path  string
	text  []byte
	kinds []k8sschema.GroupKind
	// generated says that it may be replaced or removed.
	generated bool
}

func readFiles(places []string) (files []file, err error) {
	for _, place := range places {
		if info, err := os.Stat(place); err == nil && info.IsDir() {
			place += string(filepath.Separator) // so that a link is followed
		}
		err := filepath.WalkDir(place, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() || !slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(path)) {
				return err
			}
			text, err := os.ReadFile(path)
			f := file{path: path, text: text}
			documents := f.readKinds()
			// A document that someone added is theirs, and so then is the file.
			f.generated = bytes.HasPrefix(bytes.TrimPrefix(text, []byte("\ufeff")), []byte(Mark)) && documents <= 1
			files = append(files, f)
			return err
		})
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return files, nil
}

// document is a CRD, or a List of them.
type document struct {
	Kind  string
	Items []document
	Spec  struct {
		Group string
		Names struct{ Kind string }
	}
}

// readKinds passes over what cannot be parsed, which those who install the file report.
func (f *file) readKinds() (documents int) {
	for decoder := yaml.NewDecoder(bytes.NewReader(f.text)); ; documents++ {
		var node yaml.Node
		if decoder.Decode(&node) != nil {
			return documents
		}
		var doc document
		_ = node.Decode(&doc) // another kind may have other types
		for _, d := range append(doc.Items, doc) {
			if d.Kind == "CustomResourceDefinition" {
				f.kinds = append(f.kinds, k8sschema.GroupKind{Group: d.Spec.Group, Kind: d.Spec.Names.Kind})
			}
		}
	}
}

// replaceFile never lets davit dev see half a file.
func replaceFile(path string, text []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	partial := filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".partial")
	defer os.Remove(partial)
	if err := os.WriteFile(partial, text, 0o666); err != nil {
		return err
	}
	return os.Rename(partial, path)
}
