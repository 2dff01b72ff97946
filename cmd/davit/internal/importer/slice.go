package importer

import (
	"go/ast"
	"go/token"
	"path/filepath"
	"slices"
	"strings"
)

// symbol is something that the program declares. The parser's scopes are enough to tell them apart, and
// unlike a type checker need no dependency compiled.
type symbol = *ast.Object //nolint:staticcheck // see above

// program is the function in which an operator makes its Manager, with the package around it.
type program struct {
	file     *sourceFile
	function *ast.FuncDecl
	// before and after are its statements on either side of the one that makes the Manager, up to the Manager's start.
	before, after []ast.Stmt
	manager       *ast.Ident
	options       ast.Expr

	files   []*sourceFile
	globals map[string]symbol
	// own is the path of the operator's module.
	own string
}

// findProgram prefers the places where kubebuilder puts main.
func (p *project) findProgram() *program {
	rank := func(f *sourceFile) int {
		return slices.Index([]string{"main.go", filepath.Join("cmd", "main.go")}, f.name)
	}
	for _, f := range slices.SortedStableFunc(slices.Values(p.files), func(a, b *sourceFile) int { return rank(b) - rank(a) }) {
		for _, decl := range f.Decls {
			function, ok := decl.(*ast.FuncDecl)
			if !ok || function.Body == nil {
				continue
			}
			found := &program{file: f, function: function, globals: map[string]symbol{}, own: p.module.file.Module.Mod.Path}
			if !found.split() {
				continue
			}
			for _, other := range p.files {
				if filepath.Dir(other.name) == filepath.Dir(f.name) && other.Name.Name == f.Name.Name {
					found.files = append(found.files, other)
					for name, s := range other.Scope.Objects {
						found.globals[name] = s
					}
				}
			}
			return found
		}
	}
	return nil
}

// split finds the statement that makes the Manager.
func (g *program) split() bool {
	body := g.function.Body.List
	for i, statement := range body {
		assign, ok := statement.(*ast.AssignStmt)
		if !ok {
			continue
		}
		path, name := g.file.callee(assign.Rhs[0])
		g.manager, _ = assign.Lhs[0].(*ast.Ident)
		if g.manager == nil || path+"."+name != library+".NewManager" && path+"."+name != library+"/pkg/manager.New" {
			continue
		}
		args := assign.Rhs[0].(*ast.CallExpr).Args
		if len(args) != 2 {
			continue
		}
		g.options, g.before, g.after = args[1], body[:i], body[i+1:]
		if len(g.after) > 0 && checksError(g.after[0]) {
			g.after = g.after[1:]
		}
		if start := slices.IndexFunc(g.after, func(s ast.Stmt) bool { return g.callsManager(s, "Start") }); start >= 0 {
			g.after = g.after[:start]
		}
		return true
	}
	return false
}

func (g *program) callsManager(statement ast.Stmt, methods ...string) bool {
	for node := range ast.Preorder(statement) {
		if s, ok := node.(*ast.SelectorExpr); ok && g.file.textOf(s.X) == g.manager.Name && slices.Contains(methods, s.Sel.Name) {
			return true
		}
	}
	return false
}

func isErr(e ast.Expr) bool {
	name, ok := e.(*ast.Ident)
	return ok && name.Name == "err"
}

// checksError reports whether a statement is "if err != nil".
func checksError(statement ast.Stmt) bool {
	if s, ok := statement.(*ast.IfStmt); ok && s.Init == nil {
		comparison, ok := s.Cond.(*ast.BinaryExpr)
		return ok && isErr(comparison.X)
	}
	return false
}

func (g *program) logs(node ast.Node) bool {
	if statement, ok := node.(*ast.ExprStmt); ok {
		node = statement.X
	}
	_, name := g.file.callee(node)
	return slices.Contains([]string{"Info", "Infof", "InfoS", "Error", "ErrorS", "Printf", "Println", "SetLogger"}, name)
}

// resolve returns nil for what needs no statement to declare it: err, the Manager, a package or a built-in.
func (g *program) resolve(name *ast.Ident) symbol {
	switch {
	case name.Name == "err" || name.Name == "_" || name.Obj != nil && name.Obj == g.manager.Obj:
		return nil
	case name.Obj != nil:
		return name.Obj
	}
	return g.globals[name.Name]
}

// mentions returns the symbols in a piece of code.
func (g *program) mentions(code ast.Node) (all []symbol) {
	ast.Inspect(code, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.SelectorExpr:
			all = append(all, g.mentions(node.X)...)
			return false
		case *ast.Ident:
			if s := g.resolve(node); s != nil {
				all = append(all, s)
			}
		}
		return true
	})
	return all
}

// changes returns the symbols that a statement declares or may change.
func (g *program) changes(statement ast.Stmt) (all []symbol) {
	// The first symbol of a.b[c] is the one that changes.
	target := func(e ast.Expr) {
		if found := g.mentions(e); len(found) > 0 {
			all = append(all, found[0])
		}
	}
	// A call that is made for its effect may change any variable that it is given.
	effect := func(e ast.Expr) {
		if _, ok := e.(*ast.CallExpr); ok {
			all = append(all, slices.DeleteFunc(g.mentions(e), func(s symbol) bool { return s.Kind != ast.Var })...)
		}
	}
	ast.Inspect(statement, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.ExprStmt:
			if g.logs(node) {
				return false
			}
			effect(node.X)
		case *ast.AssignStmt:
			for _, left := range node.Lhs {
				target(left)
			}
			if len(node.Lhs) == 1 && (isErr(node.Lhs[0]) || g.file.textOf(node.Lhs[0]) == "_") {
				effect(node.Rhs[0])
			}
		case *ast.IncDecStmt:
			target(node.X)
		case *ast.TypeSpec:
			target(node.Name)
		case *ast.ValueSpec:
			for _, name := range node.Names {
				target(name)
			}
		case *ast.UnaryExpr:
			if _, literal := node.X.(*ast.CompositeLit); node.Op == token.AND && !literal {
				target(node.X)
			}
		}
		return true
	})
	return all
}

// hasOutsideEffect reports whether a statement is a call that registers something, or that reaches into the operator's packages.
func (g *program) hasOutsideEffect(statement ast.Stmt) bool {
	if guarded, ok := statement.(*ast.IfStmt); ok && guarded.Init != nil {
		statement = guarded.Init
	}
	switch s := statement.(type) {
	case *ast.ExprStmt:
		if call, ok := s.X.(*ast.CallExpr); !ok || g.logs(s) {
			return false
		} else if name, ok := call.Fun.(*ast.Ident); ok && g.globals[name.Name] != nil {
			return true
		}
	case *ast.AssignStmt:
		if path, _ := g.file.member(s.Lhs[0]); path == "" && !isErr(s.Lhs[0]) {
			return false
		}
	default:
		return false
	}
	for node := range ast.Preorder(statement) {
		if path, name := g.file.member(node); path == g.own || strings.HasPrefix(path, g.own+"/") || name == "MustRegister" || name == "AddToScheme" {
			return true
		}
	}
	return false
}

// slice is a part of the program: the symbols that some code needs, and the statements that give them their values.
type slice struct {
	*program
	needed map[symbol]bool
	kept   map[ast.Stmt]bool
}

func (g *program) slice(roots ...ast.Node) *slice {
	s := &slice{g, map[symbol]bool{}, map[ast.Stmt]bool{}}
	for _, root := range roots {
		s.need(root)
	}
	for size := -1; size != len(s.needed)+len(s.kept); {
		size = len(s.needed) + len(s.kept)
		for i, statement := range g.before {
			switch statement := statement.(type) {
			case *ast.DeferStmt, *ast.GoStmt:
			case *ast.DeclStmt:
				for _, spec := range s.specs(statement.Decl.(*ast.GenDecl)) {
					s.kept[statement] = true
					s.needSpec(spec)
				}
			default:
				if slices.Contains(roots, ast.Node(statement)) || slices.ContainsFunc(g.changes(statement), s.has) || s.guards(statement) || checksError(statement) && i > 0 && s.kept[g.before[i-1]] {
					s.kept[statement] = true
					s.need(statement)
				}
			}
		}
	}
	return s
}

func (s *slice) has(wanted symbol) bool { return s.needed[wanted] }

// guards reports whether a statement refuses to go on with the values of needed variables.
func (s *slice) guards(statement ast.Stmt) bool {
	guard, ok := statement.(*ast.IfStmt)
	if !ok || guard.Init != nil || len(s.changes(guard)) > 0 || !strings.Contains(s.file.textOf(guard.Body), "os.Exit(1)") {
		return false
	}
	tested := s.mentions(guard.Cond)
	return len(tested) > 0 && !slices.ContainsFunc(tested, func(t symbol) bool { return !s.has(t) })
}

// need adds the symbols of some code, and what those of the package need in turn.
func (s *slice) need(code ast.Node) {
	for _, found := range s.mentions(code) {
		if s.needed[found] {
			continue
		}
		s.needed[found] = true
		if s.globals[found.Name] != found {
			continue
		}
		if spec, ok := found.Decl.(ast.Spec); ok {
			s.needSpec(spec)
		} else if function, ok := found.Decl.(*ast.FuncDecl); ok {
			s.need(function)
		}
		for _, f := range s.files {
			for _, decl := range f.Decls {
				if method, ok := decl.(*ast.FuncDecl); ok && method.Recv != nil && receiverOf(method) == found.Name {
					s.need(method)
				}
			}
		}
	}
}

// needSpec leaves out the other names of "var a, b string".
func (s *slice) needSpec(spec ast.Spec) {
	if value, ok := spec.(*ast.ValueSpec); ok && value.Values == nil && value.Type != nil {
		s.need(value.Type)
	} else {
		s.need(spec)
	}
}

// specs returns the needed parts of a declaration. Constants stay together, for the sake of iota.
func (s *slice) specs(decl *ast.GenDecl) (specs []ast.Spec) {
	for _, spec := range decl.Specs {
		var names []*ast.Ident
		switch spec := spec.(type) {
		case *ast.ValueSpec:
			names = spec.Names
		case *ast.TypeSpec:
			names = append(names, spec.Name)
		}
		if slices.ContainsFunc(names, func(name *ast.Ident) bool { return s.has(name.Obj) }) {
			specs = append(specs, spec)
		}
	}
	if decl.Tok == token.CONST && specs != nil {
		return decl.Specs
	}
	return specs
}
