package importer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/mod/modfile"
	"golang.org/x/mod/semver"

	"github.com/davit-run/davit/cmd/davit/internal/sdkcopy"
)

const library = "sigs.k8s.io/controller-runtime"

// module is the Go module that holds a project.
type module struct {
	root string
	file *modfile.File
	// saved holds go.mod and go.sum as they were, with nil for a missing one. It is empty unless they have changed.
	saved map[string][]byte
}

func findModule(dir string) (*module, error) {
	root, err := sdkcopy.ModuleRoot(dir)
	if err != nil {
		return nil, errors.New("it is not in a Go module; name the folder that holds the operator's go.mod")
	}
	m := &module{root: root}
	m.file, err = m.read()
	if err == nil && m.file.Module == nil {
		err = fmt.Errorf("%s names no module", filepath.Join(root, "go.mod"))
	}
	return m, err
}

func (m *module) read() (*modfile.File, error) {
	name := filepath.Join(m.root, "go.mod")
	text, err := os.ReadFile(name)
	if err != nil {
		return nil, err
	}
	return modfile.Parse(name, text, nil)
}

func required(file *modfile.File, path string) string {
	if i := slices.IndexFunc(file.Require, func(r *modfile.Require) bool { return r.Mod.Path == path }); i >= 0 {
		return file.Require[i].Mod.Version
	}
	return ""
}

// adopt gives the module a copy of the SDK, unless it has the SDK already. That raises its version of the library
// to the SDK's, with which the operator must still compile.
func (m *module) adopt(ctx context.Context, progress io.Writer) error {
	if m.file.Module.Mod.Path == sdkcopy.Module || required(m.file, sdkcopy.Module) != "" {
		return nil
	}
	if _, err := os.Stat(filepath.Join(m.root, "vendor", "modules.txt")); err == nil {
		return errors.New("its folder vendor would no longer match go.mod; move it away, import, and then run go mod vendor")
	}
	if _, err := os.Lstat(filepath.Join(m.root, sdkcopy.Folder)); err == nil {
		return fmt.Errorf("%s is in the way of the SDK's copy; move it away", filepath.Join(m.root, sdkcopy.Folder))
	}
	saved := map[string][]byte{}
	for _, name := range []string{"go.mod", "go.sum"} {
		text, err := os.ReadFile(filepath.Join(m.root, name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		saved[name] = text
	}
	m.saved = saved
	if err := sdkcopy.Adopt(m.root); err != nil {
		return err
	}
	raised, err := m.read()
	if err != nil {
		return err
	}
	before, after := required(m.file, library), required(raised, library)
	if semver.MajorMinor(before) == semver.MajorMinor(after) {
		return nil
	}
	fmt.Fprintf(progress, "Checking that the operator compiles with controller-runtime %s, in place of %s\n", after, before)
	if _, err := m.run(ctx, "build", "-o", os.DevNull, "./..."); err != nil {
		return fmt.Errorf("a plugin needs controller-runtime %s; run go get %s@%[1]s, fix what no longer compiles, and import again: %[3]w", after, library, err)
	}
	return nil
}

// complete adds the requirements and checksums that the operator, the plugin and its tests now lack.
func (m *module) complete(ctx context.Context) error {
	if m.saved == nil {
		return nil
	}
	_, err := m.run(ctx, "list", "-e", "-deps", "-test", "./...", sdkcopy.Module+"/sdk/sdktest")
	return err
}

// packageNames returns the name of each package that Go can find.
func (m *module) packageNames(ctx context.Context, paths []string) (map[string]string, error) {
	listed, err := m.run(ctx, append([]string{"list", "-e", "-f", "{{.ImportPath}} {{.Name}}", "--"}, paths...)...)
	names := map[string]string{}
	for line := range strings.Lines(listed) {
		if fields := strings.Fields(line); len(fields) == 2 {
			names[fields[0]] = fields[1]
		}
	}
	return names, err
}

func (m *module) run(ctx context.Context, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, "go", slices.Insert(args, 1, "-buildvcs=false")...)
	if m.saved != nil {
		cmd.Args, cmd.Env = slices.Insert(cmd.Args, 2, "-mod=mod"), append(os.Environ(), "GOWORK=off")
	}
	var messages bytes.Buffer
	cmd.Dir, cmd.Stderr = m.root, &messages
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("go %s: %w\n%s", args[0], err, bytes.TrimSpace(messages.Bytes()))
	}
	return string(output), nil
}

func (m *module) added() []string {
	if m.saved == nil {
		return nil
	}
	return []string{filepath.Join(m.root, sdkcopy.Folder) + ", a copy of the SDK that go.mod now uses"}
}

// restore undoes adopt.
func (m *module) restore() (err error) {
	for name, text := range m.saved {
		if path := filepath.Join(m.root, name); text == nil {
			err = errors.Join(err, os.RemoveAll(path))
		} else {
			err = errors.Join(err, os.WriteFile(path, text, 0o666))
		}
	}
	if m.saved != nil {
		err = errors.Join(err, os.RemoveAll(filepath.Join(m.root, sdkcopy.Folder)))
	}
	return err
}
