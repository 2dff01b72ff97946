package importer

import (
	"go/ast"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/davit-run/davit/cmd/davit/internal/sdkcopy"
)

// constants holds the values of the project's constants and variables by name, whatever their package.
type constants map[string][]ast.Expr

func (p *project) constants() constants {
	all := constants{}
	for _, f := range p.files {
		for node := range ast.Preorder(f.File) {
			if spec, ok := node.(*ast.ValueSpec); ok && len(spec.Names) == len(spec.Values) {
				for i, name := range spec.Names {
					all[name.Name] = append(all[name.Name], spec.Values[i])
				}
			}
		}
	}
	return all
}

// texts returns the strings that an expression may stand for.
func (c constants) texts(e ast.Expr, depth int) (all []string) {
	if depth > 6 {
		return nil
	}
	var values []ast.Expr
	switch e := e.(type) {
	case *ast.BasicLit:
		if text, err := strconv.Unquote(e.Value); err == nil {
			return []string{text}
		}
	case *ast.BinaryExpr:
		rights := c.texts(e.Y, depth+1)
		for _, left := range c.texts(e.X, depth+1) {
			for _, right := range rights {
				all = append(all, left+right)
			}
		}
	case *ast.SelectorExpr:
		values = c[e.Sel.Name]
	case *ast.Ident:
		values = c[e.Name]
		if e.Obj != nil { // it is declared in the same file
			values = nil
			switch decl := e.Obj.Decl.(type) {
			case *ast.ValueSpec:
				if len(decl.Names) == len(decl.Values) {
					i := slices.IndexFunc(decl.Names, func(name *ast.Ident) bool { return name.Name == e.Name })
					values = decl.Values[i : i+1]
				}
			case *ast.AssignStmt:
				values = decl.Rhs[:1]
			}
		}
	}
	for _, value := range values {
		all = append(all, c.texts(value, depth+1)...)
	}
	all = sorted(all)
	return all[:min(len(all), 16)]
}

// finalizers finds the names that are given to controllerutil, or that a constant calls a finalizer.
func (p *project) finalizers() (names []string) {
	known := p.constants()
	for name, values := range known {
		for _, value := range values {
			if strings.Contains(strings.ToLower(name), "finalizer") {
				names = append(names, slices.DeleteFunc(known.texts(value, 0), func(text string) bool { return !strings.ContainsAny(text, "./") })...)
			}
		}
	}
	for _, f := range p.files {
		for node := range ast.Preorder(f.File) {
			switch _, name := f.member(node); name {
			case "DeletePropagationForeground":
				names = append(names, "foregroundDeletion")
			case "DeletePropagationOrphan":
				names = append(names, "orphan")
			}
			if path, name := f.callee(node); strings.HasPrefix(path, library) && (name == "AddFinalizer" || name == "RemoveFinalizer") && len(node.(*ast.CallExpr).Args) == 2 {
				found := known.texts(node.(*ast.CallExpr).Args[1], 0)
				if len(found) == 0 {
					p.note("%s: the name of this finalizer is not a constant. Add it to spec.finalizers.", f.place(node))
				}
				names = append(names, found...)
			}
		}
	}
	return slices.DeleteFunc(sorted(names), func(name string) bool { return len(validation.IsQualifiedName(name)) > 0 })
}

// keepsState reports whether code that uses the library has a lock, as it would for what its reconciles remember.
func (p *project) keepsState() bool {
	for _, f := range p.files {
		for node := range ast.Preorder(f.File) {
			if path, name := f.member(node); path == "sync" && slices.Contains([]string{"Mutex", "RWMutex", "Map"}, name) && f.usesLibrary() {
				p.note("%s: the operator seems to keep state in memory, so plugin.go has sdkctrl.KeepState, and reconciles run one at a time. Remove it if that is only a cache.", f.place(node))
				return true
			}
		}
	}
	return false
}

// maxPlaces bounds the places that are listed for one concern.
const maxPlaces = 4

const (
	background = "A plugin does nothing in the background, and one with a Runnable or a channel source is refused. Do the work in a reconcile, with RequeueAfter"
	goroutines = "A goroutine runs only while a reconcile does. See that the reconcile waits for it"
	clusters   = "A host serves one cluster, so a second one is refused"
	files      = "A plugin has no files. Put the contents into spec.config or spec.configFrom"
	sockets    = "A plugin has no sockets and starts no programs. Only HTTP works"
	outward    = "List the origins that the operator calls in spec.http.allow"
)

// concerns holds what a use of a package's member means for a plugin.
var concerns = map[string]string{
	library + "/pkg/source.Channel": background, library + "/pkg/source.TypedChannel": background, library + "/pkg/source.Func": background,
	library + "/pkg/manager.RunnableFunc": background, library + "/pkg/cluster.New": clusters,
	"k8s.io/client-go/tools/clientcmd.RESTConfigFromKubeConfig": clusters, "k8s.io/client-go/rest.InClusterConfig": clusters,
	"os.ReadFile": files, "os.Open": files, "os.ReadDir": files, "os.WriteFile": files, "os.Create": files,
	"os/exec.Command": sockets, "os/exec.CommandContext": sockets, "net.Dial": sockets, "net.Dialer": sockets, "net.DialTimeout": sockets,
	"net.Listen": sockets, "database/sql.Open": sockets, "google.golang.org/grpc.NewClient": sockets,
	"net/http.Get": outward, "net/http.Post": outward, "net/http.NewRequest": outward, "net/http.NewRequestWithContext": outward,
}

// survey notes what the operator's code does that a plugin may not. g may be nil.
func (p *project) survey(g *program) {
	known, places := p.constants(), map[string][]string{}
	var variables []string
	for _, f := range p.files {
		if g != nil && f.Name.Name == "main" && !slices.Contains(g.files, f) {
			continue // another program
		}
		for node := range ast.Preorder(f.File) {
			path, name := f.member(node)
			concern := concerns[path+"."+name]
			if _, ok := node.(*ast.GoStmt); ok {
				concern = goroutines
			}
			switch path, name := f.callee(node); {
			case path == "os" && (name == "Getenv" || name == "LookupEnv") && len(node.(*ast.CallExpr).Args) == 1:
				variables = append(variables, known.texts(node.(*ast.CallExpr).Args[0], 0)...)
			case name == "Add" && slices.Contains([]string{"mgr.Add", "manager.Add"}, f.textOf(node.(*ast.CallExpr).Fun)) && !mentionsCertWatcher(f.textOf(node)):
				concern = background
			}
			if concern != "" {
				places[concern] = append(places[concern], f.place(node))
			}
		}
	}
	if len(variables) > 0 {
		p.note("Set the environment variables that it needs in spec.config or spec.configFrom. It reads %s.", strings.Join(sorted(variables), ", "))
	}
	for _, concern := range slices.Sorted(maps.Keys(places)) {
		list := slices.Compact(places[concern])
		if len(list) > maxPlaces {
			list = append(list[:maxPlaces], "and "+strconv.Itoa(len(list)-maxPlaces)+" more")
		}
		p.note("%s: %s.", concern, strings.Join(list, ", "))
	}
	if _, err := os.Stat(filepath.Join(p.dir, "Dockerfile")); err == nil && p.module.saved != nil {
		p.note("To go on building the operator's own image, have its Dockerfile copy %s before go mod download, and .dockerignore let that through.", sdkcopy.Folder)
	}
}

func mentionsCertWatcher(text string) bool {
	return strings.Contains(strings.ToLower(text), "certwatcher")
}
