// Package importer makes a plugin of an operator that is written for controller-runtime.
package importer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// Result says what Import did.
type Result struct {
	// Dir is the plugin's folder.
	Dir   string
	Added []string
	// Todo lists what a person must finish.
	Todo []string
}

// project is an operator's folder.
type project struct {
	dir    string
	module *module
	files  []*sourceFile
	crds   []crd
	todo   []string
}

func (p *project) note(format string, args ...any) {
	if line := fmt.Sprintf(format, args...); !slices.Contains(p.todo, line) {
		p.todo = append(p.todo, line)
	}
}

// Import adds a plugin to the project in dir. name may be empty. If it fails, it has changed nothing.
func Import(ctx context.Context, dir, name string, progress io.Writer) (_ Result, err error) {
	p, err := open(dir)
	if err != nil {
		return Result{}, err
	}
	result := Result{Dir: dir}
	if slices.ContainsFunc(p.files, func(f *sourceFile) bool { return filepath.Dir(f.name) == "." }) {
		result.Dir = filepath.Join(dir, "plugin") // the folder's package is taken
	}
	for _, taken := range []string{filepath.Join(dir, "plugin.yaml"), filepath.Join(result.Dir, "plugin.yaml"), filepath.Join(result.Dir, "plugin.go")} {
		if _, err := os.Lstat(taken); err == nil {
			return Result{}, fmt.Errorf("%s exists; to import again, delete plugin.go and plugin.yaml", taken)
		}
	}
	m, err := p.manifest(name)
	if err != nil {
		return Result{}, err
	}

	var made []string
	defer func() {
		if err != nil {
			for _, path := range slices.Backward(made) {
				err = errors.Join(err, os.Remove(path))
			}
			err = errors.Join(err, p.module.restore())
		}
	}()
	if err := p.module.adopt(ctx, progress); err != nil {
		return Result{}, err
	}
	g := p.findProgram()
	entry, err := p.entryPoint(ctx, g, m.hooks)
	if err != nil {
		return Result{}, err
	}
	add := func(path string, create func(string) error) error {
		if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if err := create(path); err != nil {
			return err
		}
		made = append(made, path)
		return nil
	}
	text := func(data []byte) func(string) error {
		return func(path string) error { return os.WriteFile(path, data, 0o666) }
	}
	err = errors.Join(
		add(result.Dir, func(path string) error { return os.Mkdir(path, 0o777) }),
		add(filepath.Join(result.Dir, "plugin.go"), text(entry)),
		add(filepath.Join(result.Dir, "plugin.yaml"), text(m.yaml())))
	if err == nil && len(p.crds) > 0 {
		// A link keeps up with "make manifests".
		target, _ := filepath.Rel(result.Dir, filepath.Join(dir, crdFolder)) // one is within the other's parent
		err = add(filepath.Join(result.Dir, "crds"), func(path string) error { return os.Symlink(target, path) })
	}
	if err == nil {
		err = p.module.complete(ctx)
	}
	if err != nil {
		return Result{}, err
	}
	p.survey(g)
	made = append(made, p.module.added()...)
	result.Added, result.Todo = made, p.todo
	return result, nil
}

func open(dir string) (*project, error) {
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return nil, errors.New("there is no such folder; name the one that holds the operator's go.mod")
	}
	p := &project{dir: dir}
	var err error
	p.module, err = findModule(dir)
	if err != nil {
		return nil, err
	}
	if err := p.readSource(); err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(p.files, (*sourceFile).usesLibrary) {
		return nil, fmt.Errorf("none of its Go files imports %s; to start a plugin from nothing, use davit new", library)
	}
	return p, p.readCRDs()
}

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

// label makes text fit to be a name in Kubernetes.
func label(text string, limit int) string {
	text = strings.Trim(notInName.ReplaceAllString(strings.ToLower(text), "-"), "-")
	return strings.TrimRight(text[:min(len(text), limit)], "-")
}

func (p *project) pluginName(given string) (string, error) {
	if given != "" {
		if len(validation.IsDNS1123Label(given)) > 0 {
			return "", fmt.Errorf("--name %.80q must be at most 63 lower-case letters, digits and '-'", given)
		}
		return given, nil
	}
	settings, err := readYAML[struct{ ProjectName string }](p.dir, "PROJECT")
	if err != nil {
		return "", err
	}
	if len(settings) > 0 {
		given = settings[0].ProjectName
	}
	folder, err := filepath.Abs(p.dir)
	return cmp.Or(label(given, 63), label(filepath.Base(folder), 63), "operator"), err
}
