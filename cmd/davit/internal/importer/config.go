package importer

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"go.yaml.in/yaml/v3"
	apiextensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
)

// maxDocument bounds a file of the project's config.
const maxDocument = 64 << 20

const crdFolder = "config/crd/bases"

// readYAML returns the documents of the files in dir that match a pattern.
func readYAML[T any](dir, pattern string) (all []T, err error) {
	names, err := fs.Glob(os.DirFS(dir), pattern)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		all, err = appendDocuments(all, filepath.Join(dir, name))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	return all, nil
}

func appendDocuments[T any](all []T, path string) ([]T, error) {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return all, err
	} else if info.Size() > maxDocument {
		return nil, fmt.Errorf("it is larger than %d MiB", maxDocument>>20)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	for decoder := yaml.NewDecoder(file); ; {
		var untyped any
		if err := decoder.Decode(&untyped); errors.Is(err, io.EOF) {
			return all, nil
		} else if err != nil {
			return nil, err
		}
		if _, isObject := untyped.(map[string]any); !isObject {
			continue // empty, or a JSON patch
		}
		var document T
		text, err := json.Marshal(untyped)
		if err == nil {
			err = json.Unmarshal(text, &document)
		}
		if err != nil {
			return nil, err
		}
		all = append(all, document)
	}
}

// crd is what matters here of a CustomResourceDefinition, or of a patch to one.
type crd struct {
	Kind     string
	Metadata struct{ Name string }
	Spec     struct {
		Group      string
		Names      struct{ Kind, Plural string }
		Conversion struct {
			Strategy apiextensions.ConversionStrategyType
		}
		Versions []struct {
			Name   string
			Served bool
		}
	}
}

func (p *project) readCRDs() error {
	found, err := readYAML[crd](p.dir, crdFolder+"/*.y*ml")
	for _, c := range found {
		if c.Kind == "CustomResourceDefinition" {
			p.crds = append(p.crds, c)
		}
	}
	if len(p.crds) == 0 {
		p.note("%s has no CRDs. If the operator has any, put them into a folder crds beside plugin.yaml, or let davit build generate them from its types.", crdFolder)
	}
	return err
}
