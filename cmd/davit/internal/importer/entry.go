package importer

import (
	"cmp"
	"context"
	"fmt"
	"go/ast"
	"go/format"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/davit-run/davit/cmd/davit/internal/sdkcopy"
)

// addedImports are the packages that the entry point may use beyond the operator's own.
var addedImports = map[string]string{
	"context": "context", "fmt": "fmt", "ctrl": library, "rest": "k8s.io/client-go/rest",
	"abi": sdkcopy.Module + "/abi", "sdkctrl": sdkcopy.Module + "/sdk/sdkctrl",
}

// isVersion matches a last step of a path that need not be the package's name.
var isVersion = regexp.MustCompile(`^v\d+$`)

// entryPoint returns plugin.go: what the operator's main function does to its Manager, and what that depends on.
// The rest of main is about servers, certificates, logs and the election, which are the host's.
func (p *project) entryPoint(ctx context.Context, g *program, hooks []hook) ([]byte, error) {
	e := entry{origin: "the project", scheme: "nil", setup: "func setUpPlugin(mgr ctrl.Manager) error {\nreturn fmt.Errorf(\"plugin.go does not add the controllers to the %T yet\", mgr)\n}"}
	imports, blank := maps.Clone(addedImports), []string(nil)
	if g == nil {
		p.note("No function assigns the result of ctrl.NewManager. In plugin.go, pass the scheme to sdkctrl.Setup, and add the controllers and webhooks in setUpPlugin.")
	} else {
		e = p.cut(g)
		var err error
		blank, err = p.addImports(ctx, imports, g)
		if err != nil {
			return nil, err
		}
	}
	if p.keepsState() {
		e.options = append(e.options, "sdkctrl.KeepState()")
	}
	for _, h := range hooks {
		e.options = append(e.options, h.option())
	}
	options := ""
	if e.options != nil {
		options = ",\n" + strings.Join(e.options, ",\n") + ",\n"
	}
	code := fmt.Sprintf("%s\n\nfunc init() {\nsdkctrl.Setup(%s, setUpPlugin%s)\n}\n\n%s\n\n// main does not run in a plugin.\nfunc main() {}\n", e.globals, e.scheme, options, e.setup)
	f, err := parse("plugin.go", []byte("package main\n"+code))
	if err != nil {
		return nil, fmt.Errorf("the entry point that was made from %s is not Go: %w", e.origin, err)
	}
	head := fmt.Sprintf("// This is the operator as a Davit plugin. \"davit import\" made it from %s; keep the two in step by hand.\npackage main\n\n", e.origin)
	return format.Source([]byte(head + p.importBlock(f, imports, blank) + code))
}

// entry holds the parts of plugin.go.
type entry struct {
	origin, globals, scheme, setup string
	options                        []string
}

func (p *project) cut(g *program) entry {
	e := entry{origin: g.file.name, scheme: "nil"}
	var after []ast.Stmt
	var roots []ast.Node
	for _, statement := range g.before {
		if _, ok := statement.(*ast.GoStmt); ok {
			p.note("%s: this goroutine is left out of plugin.go.", g.file.place(statement))
		} else if g.hasOutsideEffect(statement) {
			roots = append(roots, statement)
		}
	}
	dropped := false
	for _, statement := range g.after {
		_, starts := statement.(*ast.GoStmt)
		_, defers := statement.(*ast.DeferStmt)
		if starts {
			p.note("%s: this goroutine is left out of plugin.go.", g.file.place(statement))
		}
		text := g.file.textOf(statement)
		ofHost := (g.callsManager(statement, "AddHealthzCheck", "AddReadyzCheck") || mentionsCertWatcher(text)) && !strings.Contains(text, "Manager(")
		dropped = starts || defers || ofHost || g.logs(statement) || dropped && checksError(statement)
		if !dropped {
			after, roots = append(after, statement), append(roots, statement)
		}
	}
	var inits []ast.Node
	for _, f := range g.files {
		for _, decl := range f.Decls {
			if function, ok := decl.(*ast.FuncDecl); ok && function.Recv == nil && function.Name.Name == "init" {
				inits = append(inits, function)
			}
		}
	}
	scheme, options := g.managerOptions()
	var values []ast.Node
	for _, value := range options {
		values = append(values, value)
	}
	everything := slices.Concat(roots, values, inits)
	if scheme != nil {
		e.scheme, everything = scheme.Name, append(everything, scheme)
	}
	all := g.slice(everything...)
	var globalFlags []string
	e.globals, globalFlags = all.packageLevel()

	setup := &rewriter{slice: g.slice(roots...), config: g.manager.Name + ".GetConfig()", flagSets: map[string]bool{}}
	var lines []string
	for _, statement := range after {
		lines = append(lines, setup.text(statement))
	}
	e.setup = fmt.Sprintf("func setUpPlugin(%s ctrl.Manager) error {\n%s\nreturn nil\n}", g.manager.Name, setup.body(globalFlags, lines))
	flags := setup.flags
	if len(options) > 0 {
		r := &rewriter{slice: g.slice(values...), config: "new(rest.Config)", flagSets: map[string]bool{}}
		lines = nil
		for _, field := range slices.Sorted(maps.Keys(options)) {
			lines = append(lines, field+" = "+r.text(options[field]))
		}
		e.setup += fmt.Sprintf("\n\nfunc setPluginOptions(pluginOptions *ctrl.Options) error {\n%s\nreturn nil\n}", r.body(globalFlags, lines))
		e.options, flags = append(e.options, "sdkctrl.ManagerOptions(setPluginOptions)"), append(flags, r.flags...)
	}
	if len(flags) > 0 {
		p.note("Set the flags that it needs in spec.config, by name. It has %s.", strings.Join(sorted(flags), ", "))
	}
	for _, parameter := range all.parameters() {
		p.note("%s was a parameter of %s. Give it its value in plugin.go.", parameter.Name, g.function.Name.Name)
	}
	return e
}

// managerOptions returns the scheme, if that is a variable of the package, and the assignments that give a
// plugin's Manager its other options.
func (g *program) managerOptions() (scheme *ast.Ident, assignments map[string]ast.Expr) {
	literal, ok := g.options.(*ast.CompositeLit)
	if !ok {
		return nil, map[string]ast.Expr{"*pluginOptions": g.options}
	}
	assignments = map[string]ast.Expr{}
	for _, element := range literal.Elts {
		field, ok := element.(*ast.KeyValueExpr)
		if !ok {
			continue
		}
		key := g.file.textOf(field.Key)
		if name, ok := field.Value.(*ast.Ident); ok && key == "Scheme" && g.globals[name.Name] != nil && g.resolve(name) == g.globals[name.Name] {
			scheme = name
		} else if slices.Contains([]string{"Scheme", "Cache", "Client", "Controller", "NewCache", "NewClient"}, key) {
			assignments["pluginOptions."+key] = field.Value
		}
	}
	return scheme, assignments
}

// packageLevel returns the needed declarations of the package, and the flag packages that they use.
func (s *slice) packageLevel() (text string, flagPackages []string) {
	var parts []string
	for _, f := range s.files {
		textOf := func(code ast.Node) string {
			for node := range ast.Preorder(code) {
				if path, _ := f.member(node); isFlagPackage(path) {
					flagPackages = append(flagPackages, f.textOf(node.(*ast.SelectorExpr).X))
				}
			}
			return f.textOf(code)
		}
		for _, decl := range f.Decls {
			switch decl := decl.(type) {
			case *ast.GenDecl:
				parts = append(parts, strings.Join(s.declaration(f, decl, textOf), "\n"))
			case *ast.FuncDecl:
				name := decl.Name.Name
				if decl.Recv != nil {
					name = receiverOf(decl)
				}
				if name == "init" || name != "main" && s.has(s.globals[name]) {
					parts = append(parts, textOf(decl))
				}
			}
		}
	}
	return strings.Join(parts, "\n\n"), sorted(flagPackages)
}

// addImports adds the package's imports by their names, and returns those that it has for their effects.
func (p *project) addImports(ctx context.Context, imports map[string]string, g *program) (blank []string, err error) {
	var specs []*ast.ImportSpec
	var paths []string
	for _, f := range append(g.files, g.file) { // the last to name a package wins
		for _, spec := range f.Imports {
			specs, paths = append(specs, spec), append(paths, importPath(spec))
		}
	}
	names, err := p.module.packageNames(ctx, sorted(paths))
	for i, spec := range specs {
		switch {
		case spec.Name == nil:
			imports[cmp.Or(names[paths[i]], path.Base(paths[i]))] = paths[i]
		case spec.Name.Name != "_":
			imports[spec.Name.Name] = paths[i]
		case strings.HasPrefix(paths[i], g.own+"/"):
			blank = append(blank, paths[i])
		}
	}
	return sorted(blank), err
}

// importBlock imports the packages that a file uses, with the standard library first and the module's own last.
func (p *project) importBlock(f *sourceFile, imports map[string]string, blank []string) string {
	var groups [3][]string
	add := func(name, pkg string) {
		line, group := fmt.Sprintf("%s %q\n", name, pkg), 1
		if name == path.Base(pkg) && !isVersion.MatchString(name) {
			line = fmt.Sprintf("%q\n", pkg)
		}
		if first, _, _ := strings.Cut(pkg, "/"); strings.HasPrefix(pkg+"/", p.module.file.Module.Mod.Path+"/") {
			group = 2
		} else if !strings.Contains(first, ".") {
			group = 0
		}
		groups[group] = append(groups[group], line)
	}
	for node := range ast.Preorder(f.File) {
		if selector, ok := node.(*ast.SelectorExpr); ok {
			if name, ok := selector.X.(*ast.Ident); ok && name.Obj == nil && imports[name.Name] != "" {
				add(name.Name, imports[name.Name])
			}
		}
	}
	for _, pkg := range blank {
		add("_", pkg)
	}
	block := "import (\n"
	for _, group := range groups {
		block += strings.Join(sorted(group), "") + "\n"
	}
	return block + ")\n\n"
}
