package sdkcopy

import (
	"errors"
	"fmt"
	"go/version"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/mod/modfile"
	"golang.org/x/mod/semver"
)

// useCopy is the part of a go.mod that takes the module from the folder.
const useCopy = "require %s v0.0.0\n\n// A copy of the SDK and its test kit. \"davit build --update-sdk\" renews it.\nreplace %[1]s => ./%s\n"

func newGoMod(modulePath string) ([]byte, error) {
	file, err := modfile.Parse("go.mod", fmt.Appendf([]byte("module "+modfile.AutoQuote(modulePath)+"\n\n"), useCopy, Module, Folder), nil)
	if err != nil {
		return nil, err
	}
	return raise(file)
}

// raise makes file require all that the copy does, as Go demands of a main module. It lowers nothing.
func raise(file *modfile.File) ([]byte, error) {
	ours, err := modfile.Parse("go.mod", goMod, nil)
	if err != nil {
		return nil, err
	}
	if file.Go == nil || version.Compare("go"+file.Go.Version, "go"+ours.Go.Version) < 0 {
		if err := file.AddGoStmt(ours.Go.Version); err != nil {
			return nil, err
		}
	}
	var required []*modfile.Require
	for _, have := range file.Require {
		required = append(required, &modfile.Require{Mod: have.Mod, Indirect: have.Indirect})
	}
	for _, need := range ours.Require {
		if i := slices.IndexFunc(required, func(r *modfile.Require) bool { return r.Mod.Path == need.Mod.Path }); i < 0 {
			required = append(required, &modfile.Require{Mod: need.Mod, Indirect: true})
		} else if semver.Compare(required[i].Mod.Version, need.Mod.Version) < 0 {
			required[i].Mod = need.Mod
		}
	}
	file.SetRequireSeparateIndirect(required)
	file.Cleanup()
	return file.Format()
}

// raisedModule returns the go.mod and go.sum with which the module at root can use this binary's copy.
func raisedModule(root string) (tree, error) {
	name := filepath.Join(root, "go.mod")
	text, err := os.ReadFile(name)
	if err != nil {
		return nil, err
	}
	file, err := modfile.Parse(name, text, nil)
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(file.Replace, func(r *modfile.Replace) bool { return r.Old.Path == Module && path.Clean(r.New.Path) == Folder }) {
		return nil, fmt.Errorf("%s does not use a copy of the SDK; to use one, first run: go mod edit -require=%s@v0.0.0 -replace=%[2]s=./%s", name, Module, Folder)
	}
	text, err = raise(file)
	if err != nil {
		return nil, err
	}
	sums, err := os.ReadFile(filepath.Join(root, "go.sum"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	lines := strings.FieldsFunc(string(sums)+"\n"+string(goSum), func(r rune) bool { return r == '\n' || r == '\r' })
	slices.Sort(lines)
	return tree{"go.mod": text, "go.sum": []byte(strings.Join(slices.Compact(lines), "\n") + "\n")}, nil
}

// ModuleRoot returns the nearest folder at or above dir that has a go.mod.
func ModuleRoot(dir string) (string, error) {
	root, err := filepath.Abs(dir)
	for ; err == nil; root = filepath.Dir(root) {
		if _, err := os.Stat(filepath.Join(root, "go.mod")); err == nil {
			return root, nil
		}
		if root == filepath.Dir(root) {
			err = fmt.Errorf("%s is not in a Go module; davit new makes one", dir)
		}
	}
	return "", err
}
