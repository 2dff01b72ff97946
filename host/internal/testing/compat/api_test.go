//go:build compat

package compat

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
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

var changedType = regexp.MustCompile(`: changed from (.*) to (.*)`)

// mayBeAMove reports whether a line from apidiff may only mean that an internal type, which host exports by
// alias, has moved to another package. No user can see that. The next test judges those declarations.
func mayBeAMove(line string) bool {
	match := changedType.FindStringSubmatch(line)
	return match != nil && (match[1] == match[2] || strings.Contains(match[1], "/internal/"))
}

func TestTheExportedGoHasOnlyGrown(t *testing.T) {
	for _, pkg := range releasedPackages(t) {
		released := filepath.Join(t.TempDir(), "api")
		run(t, release.path(), *apidiff, "-w", released, pkg)
		for line := range strings.Lines(run(t, current.path(), *apidiff, "-incompatible", released, pkg)) {
			if !mayBeAMove(line) {
				t.Errorf("%s %s", pkg, line)
			}
		}
	}
}

// apidiff reads no struct tags, and does not look inside the internal types that are exported by alias.
func TestExportedDeclarationsKeepTheirStructure(t *testing.T) {
	released, now := declarations(t, release), declarations(t, current)
	maps.DeleteFunc(now, func(name string, _ types.Object) bool { return released[name] == nil })
	wantKept(t, describe(released), describe(now), `host.PluginStatus.Name has the JSON tag name`)
}

// declarations returns what the released packages export in a tree, by names such as "host.Config".
func declarations(t *testing.T, r tree) map[string]types.Object {
	found := map[string]types.Object{}
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(pkg string) (io.ReadCloser, error) {
		return os.Open(strings.TrimSpace(run(t, r.path(), "go", "list", "-export", "-f", "{{.Export}}", pkg)))
	})
	for _, path := range releasedPackages(t) {
		pkg, err := compiled.Import(path)
		hosttest.Must(t, err)
		for _, name := range pkg.Scope().Names() {
			if token.IsExported(name) {
				found[pkg.Name()+"."+name] = pkg.Scope().Lookup(name)
			}
		}
	}
	return found
}

// description lists facts about declarations. It calls Davit's types by their public names, wherever they are defined.
type description struct {
	facts  names
	public map[*types.TypeName]string
}

func describe(declared map[string]types.Object) names {
	d := description{names{}, map[*types.TypeName]string{}}
	for _, name := range slices.Sorted(maps.Keys(declared)) {
		_, isType := declared[name].(*types.TypeName)
		if named, ok := types.Unalias(declared[name].Type()).(*types.Named); ok && isType {
			d.public[named.Obj()] = name
		}
	}
	for name, o := range declared {
		switch o := o.(type) {
		case *types.TypeName:
			d.addStructure(name, types.Unalias(o.Type()), nil)
		case *types.Const:
			d.facts[name+" = "+o.Val().ExactString()] = true
			d.add(name, o.Type(), nil)
		default:
			d.add(name, o.Type(), nil)
		}
	}
	return d.facts
}

// add describes a type by its name if users can write one, and otherwise by its structure. outer holds the
// types that contain it.
func (d description) add(path string, t types.Type, outer []*types.TypeName) {
	t = types.Unalias(t)
	named, isNamed := t.(*types.Named)
	switch {
	case !isNamed:
		d.addStructure(path, t, outer)
	case d.public[named.Obj()] != "":
		d.facts[path+" is "+d.public[named.Obj()]] = true
	case !strings.HasPrefix(named.String(), module):
		d.facts[path+" is "+named.String()] = true
	case !slices.Contains(outer, named.Obj()):
		d.addStructure(path, t, append(outer, named.Obj()))
	}
}

func (d description) addStructure(path string, t types.Type, outer []*types.TypeName) {
	if _, isParameter := t.(*types.TypeParam); isParameter {
		return
	}
	receiver := t
	if !types.IsInterface(t) {
		receiver = types.NewPointer(t)
	}
	for method := range types.NewMethodSet(receiver).Methods() {
		if method.Obj().Exported() {
			d.add(path+"."+method.Obj().Name(), method.Type(), outer)
		}
	}
	switch t := t.Underlying().(type) {
	case *types.Basic:
		d.facts[path+" is "+t.Name()] = true
	case *types.Interface:
		// Users implement an interface, so it may not grow.
		d.facts[fmt.Sprintf("%s has %d methods", path, t.NumMethods())] = true
	case *types.Signature:
		d.facts[fmt.Sprintf("%s has %d parameters (variadic: %t) and %d results", path, t.Params().Len(), t.Variadic(), t.Results().Len())] = true
		for i, v := range slices.AppendSeq(slices.Collect(t.Params().Variables()), t.Results().Variables()) {
			d.add(fmt.Sprintf("%s(%d)", path, i), v.Type(), outer)
		}
	case *types.Struct:
		for i := range t.NumFields() {
			if field := t.Field(i); field.Exported() {
				d.facts[fmt.Sprintf("%s.%s has the JSON tag %s", path, field.Name(), reflect.StructTag(t.Tag(i)).Get("json"))] = true
				d.add(path+"."+field.Name(), field.Type(), outer)
			}
		}
	case *types.Pointer:
		d.add("(*"+path+")", t.Elem(), outer)
	case *types.Map:
		d.add(path+"[key]", t.Key(), outer)
		d.add(path+"[value]", t.Elem(), outer)
	case interface{ Elem() types.Type }:
		d.add(path+"[]", t.Elem(), outer)
	}
}
