package crdgen

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/constant"
	"go/types"
	"maps"
	"slices"
	"strconv"
	"strings"

	k8sschema "k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-tools/pkg/crd"
	"sigs.k8s.io/controller-tools/pkg/loader"
	"sigs.k8s.io/controller-tools/pkg/markers"
)

// version is a struct that defines one version of a kind.
type version struct {
	k8sschema.GroupVersionKind
	crd.TypeIdent
	info *markers.TypeInfo
}

func (v version) errorf(format string, args ...any) {
	v.Package.AddError(loader.ErrFromNode(fmt.Errorf(format, args...), v.info.RawSpec))
}

// versions finds the structs that define kinds. Their names come from calls of sdk.Kind, or else from the package's
// markers, as in a kubebuilder project.
func (s *source) versions() (found []version) {
	named := s.kindCalls()
	idents := slices.SortedFunc(maps.Keys(s.parser.Types), func(a, b crd.TypeIdent) int { return cmp.Compare(a.String(), b.String()) })
	for _, ident := range idents {
		v := version{TypeIdent: ident, info: s.parser.Types[ident]}
		if !slices.Contains(s.own, ident.Package) || !definesKind(v.info) {
			continue
		}
		names := named[ident.Package.PkgPath+"."+ident.Name]
		if gv := s.parser.GroupVersions[ident.Package]; names == nil && gv.Group != "" {
			names = append(names, gv.WithKind(ident.Name))
		}
		if names == nil {
			v.errorf(`%s has the markers of a CRD, and no name; call sdk.Kind[%[1]s]("GROUP/VERSION", "KIND") with constants, or mark the package with +groupName and +versionName`, ident.Name)
		}
		for _, v.GroupVersionKind = range names {
			found = append(found, v)
		}
	}
	return found
}

// definesKind tells a struct that was marked as a kind from those that only read one, and from lists.
func definesKind(info *markers.TypeInfo) bool {
	if strings.HasSuffix(info.Name, "List") && slices.ContainsFunc(info.Fields, func(f markers.FieldInfo) bool { return f.Name == "Items" }) {
		return false
	}
	if root, ok := info.Markers.Get(rootMarker).(bool); ok {
		return root
	}
	for _, values := range info.Markers {
		switch values[0].(type) {
		case crd.SpecMarker, crd.Marker:
			return true
		}
	}
	return false
}

// kindCalls returns what each type, by its path and name, is passed to sdk.Kind with.
func (s *source) kindCalls() map[string][]k8sschema.GroupVersionKind {
	named := map[string][]k8sschema.GroupVersionKind{}
	for _, pkg := range s.own {
		for _, file := range pkg.Syntax {
			function := kindFunction(file)
			for node := range ast.Preorder(file) {
				call, ok := node.(*ast.CallExpr)
				if !ok || len(call.Args) != 2 {
					continue
				}
				index, ok := call.Fun.(*ast.IndexExpr)
				if !ok || types.ExprString(index.X) != function {
					continue
				}
				t, apiVersion, kind := evaluate(pkg, index.Index).Type, text(pkg, call.Args[0]), text(pkg, call.Args[1])
				if t == nil || apiVersion == "" || kind == "" {
					continue
				}
				key, name := types.Unalias(t).String(), k8sschema.FromAPIVersionAndKind(apiVersion, kind)
				if !slices.Contains(named[key], name) {
					named[key] = append(named[key], name)
				}
			}
		}
	}
	return named
}

// kindFunction returns how a file writes sdk.Kind.
func kindFunction(file *ast.File) string {
	for _, spec := range file.Imports {
		if path, _ := strconv.Unquote(spec.Path.Value); path == sdkPath && spec.Name != nil {
			return strings.TrimPrefix(spec.Name.Name+".Kind", "..")
		}
	}
	return "sdk.Kind"
}

// evaluate returns the zero value for an expression that needs more than the package's declarations.
func evaluate(pkg *loader.Package, e ast.Expr) types.TypeAndValue {
	info := &types.Info{Types: map[ast.Expr]types.TypeAndValue{}}
	if types.CheckExpr(pkg.Fset, pkg.Types, e.Pos(), e, info) != nil {
		return types.TypeAndValue{}
	}
	return info.Types[e]
}

func text(pkg *loader.Package, e ast.Expr) string {
	if value := evaluate(pkg, e).Value; value != nil && value.Kind() == constant.String {
		return constant.StringVal(value)
	}
	return ""
}
