package importer

import (
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
	"maps"
	"slices"
	"strings"
)

// rewriter turns statements of main into those of a function that returns an error, and can run more than once.
type rewriter struct {
	*slice
	// config is what stands for the connection to the cluster.
	config string
	// flagSets holds the names of the packages flag and pflag, where statements use them, and flags what they define.
	flagSets map[string]bool
	flags    []string
}

func isFlagPackage(path string) bool { return path == "flag" || path == "github.com/spf13/pflag" }

// text returns a piece of the function, rewritten.
func (r *rewriter) text(code ast.Node) string {
	var text strings.Builder
	f := r.file
	at := f.offset(code.Pos())
	replace := func(node ast.Node, with string) bool {
		text.Write(f.text[at:f.offset(node.Pos())])
		text.WriteString(with)
		at = f.offset(node.End())
		return false
	}
	ast.PreorderStack(code, nil, func(node ast.Node, stack []ast.Node) bool {
		nested := slices.ContainsFunc(stack, func(outer ast.Node) bool { _, ok := outer.(*ast.FuncLit); return ok })
		if path, name := f.member(node); isFlagPackage(path) && name != "NewFlagSet" {
			pkg := node.(*ast.SelectorExpr).X
			if call, ok := stack[len(stack)-1].(*ast.CallExpr); ok && call.Fun == node {
				r.noteFlag(call)
				node = pkg
			} else if name != "CommandLine" {
				return false
			}
			r.flagSets[f.textOf(pkg)] = true
			return replace(node, f.textOf(pkg)+"Set")
		}
		switch path, name := f.callee(node); {
		case strings.HasPrefix(path, library) && name == "SetupSignalHandler":
			return replace(node, "context.Background()")
		case strings.HasPrefix(path, library) && name == "GetConfigOrDie":
			return replace(node, r.config)
		case strings.HasPrefix(path, library) && name == "GetConfig":
			return replace(node, r.config+", error(nil)")
		case path == "os" && name == "Exit" && !nested:
			return replace(node, "return "+r.failure(stack))
		}
		if exit, ok := node.(*ast.ReturnStmt); ok && !nested {
			results := r.function.Type.Results
			if results == nil || exit.Results == nil || types.ExprString(results.List[len(results.List)-1].Type) != "error" {
				return replace(node, "return "+r.failure(append(stack, node)))
			}
			return replace(node, "return "+f.textOf(exit.Results[len(exit.Results)-1]))
		}
		return true
	})
	return text.String() + string(f.text[at:f.offset(code.End())])
}

func (r *rewriter) noteFlag(call *ast.CallExpr) {
	for _, arg := range call.Args {
		if name, ok := arg.(*ast.BasicLit); ok && name.Kind == token.STRING {
			r.flags = append(r.flags, name.Value[1:len(name.Value)-1])
			return
		}
	}
}

// failure returns the error that was logged just before the innermost statement of a stack gives up.
func (r *rewriter) failure(stack []ast.Node) string {
	if block, ok := stack[max(len(stack)-2, 0)].(*ast.BlockStmt); ok {
		for _, statement := range slices.Backward(block.List) {
			logged, ok := statement.(*ast.ExprStmt)
			if !ok {
				continue
			}
			if _, name := r.file.callee(logged.X); name == "Error" && len(logged.X.(*ast.CallExpr).Args) >= 2 {
				args := logged.X.(*ast.CallExpr).Args
				if isErr(args[0]) {
					return "err"
				}
				return `fmt.Errorf("%s", ` + r.file.textOf(args[1]) + ")"
			}
		}
	}
	return fmt.Sprintf(`fmt.Errorf("%%s", %q)`, "setup gave up at "+r.file.place(stack[len(stack)-1]))
}

// declaration returns the needed parts of a declaration in a file.
func (s *slice) declaration(f *sourceFile, decl *ast.GenDecl, textOf func(ast.Node) string) (lines []string) {
	specs := s.specs(decl)
	if decl.Tok == token.CONST && specs != nil {
		return []string{f.textOf(decl)}
	}
	for _, spec := range specs {
		text := textOf(spec)
		if value, ok := spec.(*ast.ValueSpec); ok && value.Values == nil {
			var names []string
			for _, name := range value.Names {
				if s.has(name.Obj) {
					names = append(names, name.Name)
				}
			}
			text = strings.Join(names, ", ") + " " + f.textOf(value.Type)
		}
		lines = append(lines, decl.Tok.String()+" "+text)
	}
	return lines
}

// body returns the kept statements from before the Manager, and then the lines of rest. globalFlags names the
// flag packages that the program uses outside the function.
func (r *rewriter) body(globalFlags []string, rest []string) string {
	var lines []string
	parsesAt := -1
	for _, statement := range r.before {
		if call, ok := statement.(*ast.ExprStmt); ok {
			if path, name := r.file.callee(call.X); isFlagPackage(path) && name == "Parse" {
				parsesAt = len(lines)
				continue
			}
		}
		if decl, ok := statement.(*ast.DeclStmt); ok {
			lines = append(lines, r.declaration(r.file, decl.Decl.(*ast.GenDecl), r.text)...)
		} else if r.kept[statement] {
			lines = append(lines, r.text(statement))
		}
	}
	if parsesAt < 0 {
		parsesAt = len(lines)
	}
	var head, parses []string
	parse := func(set string) {
		parses = append(parses, "if err := sdkctrl.ParseFlags("+set+"); err != nil {\nreturn err\n}")
	}
	for _, pkg := range slices.Sorted(maps.Keys(r.flagSets)) {
		head = append(head, fmt.Sprintf(`%sSet := %[1]s.NewFlagSet("", %[1]s.ContinueOnError)`, pkg))
		parse(pkg + "Set")
	}
	for _, pkg := range globalFlags {
		parse(pkg + ".CommandLine")
	}
	for _, parameter := range r.parameters() {
		head = append(head, fmt.Sprintf("var %s %s // TODO: this was a parameter", parameter.Name, r.file.textOf(parameter.Decl.(*ast.Field).Type)))
	}
	return balance(strings.Join(slices.Concat(head, lines[:parsesAt], parses, lines[parsesAt:], rest), "\n"))
}

// parameters returns the function's parameters that the slice needs.
func (s *slice) parameters() (all []symbol) {
	fields := s.function.Type.Params.List
	if s.function.Recv != nil {
		fields = slices.Concat(s.function.Recv.List, fields)
	}
	for _, field := range fields {
		for _, name := range field.Names {
			if s.has(name.Obj) {
				all = append(all, name.Obj)
			}
		}
	}
	return all
}

// balance makes statements compile that were cut from a function: it declares err if they need that, and uses
// each variable that they no longer read.
func balance(body string) string {
	f, err := parse("", []byte("package p\nfunc f() {\n"+body+"\n}"))
	if err != nil {
		return body // formatting the whole file reports it
	}
	if slices.ContainsFunc(f.Unresolved, func(name *ast.Ident) bool { return isErr(name) }) {
		body = "var err error\n" + body
	}
	block := f.Decls[0].(*ast.FuncDecl).Body
	var declared []symbol
	read := map[symbol]bool{}
	ast.PreorderStack(block, nil, func(node ast.Node, stack []ast.Node) bool {
		name, ok := node.(*ast.Ident)
		if !ok || name.Obj == nil || name.Obj.Kind != ast.Var {
			return true
		}
		assign, _ := stack[len(stack)-1].(*ast.AssignStmt)
		_, inSpec := stack[len(stack)-1].(*ast.ValueSpec)
		switch {
		case name.Obj.Pos() != name.Pos():
			read[name.Obj] = read[name.Obj] || assign == nil || !slices.Contains(assign.Lhs, ast.Expr(name))
		case assign != nil && len(stack) == 2 || inSpec && len(stack) == 4:
			declared = append(declared, name.Obj)
		}
		return true
	})
	for _, variable := range declared {
		if !read[variable] && variable.Name != "_" {
			body += "\n_ = " + variable.Name
		}
	}
	return body
}
