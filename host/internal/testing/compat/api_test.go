//go:build compat

package compat

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/davit-run/davit/host/internal/testing/hosttest"
)

const module = "github.com/davit-run/davit/"

func releasedPackages(t *testing.T) []string {
	all := strings.Fields(run(t, release.path(), "go", "list", "./abi/...", "./sdk/...", "./host/..."))
	return slices.DeleteFunc(all, func(pkg string) bool { return strings.Contains(pkg, "/internal/") })
}

func TestTheExportedGoHasOnlyGrown(t *testing.T) {
	for _, pkg := range releasedPackages(t) {
		released := filepath.Join(t.TempDir(), "api")
		run(t, release.path(), *apidiff, "-w", released, pkg)
		if changes := run(t, current.path(), *apidiff, "-incompatible", released, pkg); changes != "" {
			t.Errorf("%s:\n%s", pkg, changes)
		}
	}
}

// apidiff reads no struct tags, and does not look inside the internal types that host exports by alias.
func TestExportedTypesKeepTheirFieldsTagsAndMethods(t *testing.T) {
	members := func(r tree) names {
		found := names{}
		compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(pkg string) (io.ReadCloser, error) {
			return os.Open(strings.TrimSpace(run(t, r.path(), "go", "list", "-export", "-f", "{{.Export}}", pkg)))
		})
		for _, path := range releasedPackages(t) {
			pkg, err := compiled.Import(path)
			hosttest.Must(t, err)
			for _, name := range pkg.Scope().Names() {
				if o, isType := pkg.Scope().Lookup(name).(*types.TypeName); isType && o.Exported() {
					addMembers(found, pkg.Name()+"."+name, o.Type(), nil)
				}
			}
		}
		return found
	}
	wantKept(t, members(release), members(current), `host.PluginStatus.Name has the tag json:"name"`)
}

// addMembers describes all that can be reached from a type, without naming Davit's own types, which may move.
// outer holds the types that contain this one.
func addMembers(found names, path string, t types.Type, outer []types.Type) {
	t = types.Unalias(t)
	if named, ok := t.(*types.Named); ok {
		if pkg := named.Obj().Pkg(); pkg == nil || !strings.HasPrefix(pkg.Path(), module) {
			found[path+" is "+named.String()] = true
			return
		}
		if slices.Contains(outer, t) {
			return
		}
		outer = append(outer, t)
		for method := range types.NewMethodSet(types.NewPointer(named)).Methods() {
			if method.Obj().Exported() {
				found[path+" has the method "+method.Obj().Name()] = true
			}
		}
	}
	switch t := t.Underlying().(type) {
	case *types.Basic:
		found[path+" is "+t.Name()] = true
	case *types.Struct:
		for i := range t.NumFields() {
			field := t.Field(i)
			if field.Exported() {
				found[fmt.Sprintf("%s.%s has the tag %s", path, field.Name(), t.Tag(i))] = true
				addMembers(found, path+"."+field.Name(), field.Type(), outer)
			}
		}
	case *types.Pointer:
		addMembers(found, "(*"+path+")", t.Elem(), outer)
	case interface{ Elem() types.Type }:
		addMembers(found, path+"[]", t.Elem(), outer)
	}
}
