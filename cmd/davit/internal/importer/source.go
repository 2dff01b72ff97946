package importer

import (
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/controller-tools/pkg/markers"
)

// sourceFile is a Go file of the operator.
type sourceFile struct {
	*ast.File
	// name is relative to the project.
	name string
	text []byte
	set  *token.FileSet
}

func parse(name string, text []byte) (*sourceFile, error) {
	f := &sourceFile{name: name, text: text, set: token.NewFileSet()}
	var err error
	f.File, err = parser.ParseFile(f.set, name, text, parser.ParseComments)
	return f, err
}

// readSource reads what Go would build of the project, without its tests.
func (p *project) readSource() error {
	folder := os.DirFS(p.dir)
	return fs.WalkDir(folder, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		base := entry.Name()
		ignored := base[0] == '.' || base[0] == '_'
		if entry.IsDir() {
			_, err := fs.Stat(folder, name+"/go.mod")
			if ignored || err == nil || slices.Contains([]string{"vendor", "testdata", "node_modules", "test", "hack"}, base) {
				return fs.SkipDir
			}
			return nil
		}
		if ignored || !strings.HasSuffix(base, ".go") || strings.HasSuffix(base, "_test.go") {
			return nil
		}
		text, err := fs.ReadFile(folder, name)
		if err != nil {
			return err
		}
		f, err := parse(filepath.FromSlash(name), text)
		p.files = append(p.files, f)
		return err
	})
}

func (f *sourceFile) offset(pos token.Pos) int { return f.set.Position(pos).Offset }

func (f *sourceFile) textOf(node ast.Node) string {
	return string(f.text[f.offset(node.Pos()):f.offset(node.End())])
}

func (f *sourceFile) place(node ast.Node) string {
	return fmt.Sprintf("%s:%d", f.name, f.set.Position(node.Pos()).Line)
}

func importPath(spec *ast.ImportSpec) string {
	path, _ := strconv.Unquote(spec.Path.Value) // the parser has checked it
	return path
}

func (f *sourceFile) usesLibrary() bool {
	return slices.ContainsFunc(f.Imports, func(spec *ast.ImportSpec) bool { return strings.HasPrefix(importPath(spec), library) })
}

// member returns the package and name of an expression such as os.Exit. The package is "" for a field or method,
// and for a package that is not named as the last step of its path.
func (f *sourceFile) member(node ast.Node) (path, name string) {
	selector, ok := node.(*ast.SelectorExpr)
	if !ok {
		return "", ""
	}
	if x, ok := selector.X.(*ast.Ident); ok && x.Obj == nil {
		for _, spec := range f.Imports {
			path := importPath(spec)
			if spec.Name != nil && spec.Name.Name == x.Name || spec.Name == nil && (strings.HasSuffix("/"+path, "/"+x.Name) || path == library && x.Name == "controllerruntime") {
				return path, selector.Sel.Name
			}
		}
	}
	return "", selector.Sel.Name
}

// callee is member for the function of a call.
func (f *sourceFile) callee(node ast.Node) (path, name string) {
	if call, ok := node.(*ast.CallExpr); ok {
		return f.member(call.Fun)
	}
	return "", ""
}

// readMarkers returns the arguments of each marker of a kind.
func readMarkers[T any](files []*sourceFile, definition *markers.Definition) (found []T, err error) {
	for _, f := range files {
		for _, group := range f.Comments {
			for _, comment := range group.List {
				text := strings.TrimSpace(strings.TrimPrefix(comment.Text, "//"))
				if !strings.HasPrefix(text, "+"+definition.Name+":") {
					continue
				}
				value, bad := definition.Parse(text)
				if bad != nil {
					err = errors.Join(err, fmt.Errorf("%s: %w", f.place(comment), bad))
					continue
				}
				found = append(found, value.(T))
			}
		}
	}
	return found, err
}
