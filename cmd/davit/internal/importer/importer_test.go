package importer

import (
	"bytes"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/davit-run/davit/cmd/davit/internal/sdkcopy"
)

const (
	shopFolder = "../../../../sdk/sdkctrl/internal/shop"
	shopPath   = sdkcopy.Module + "/sdk/sdkctrl/internal/shop"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// read returns the regular files in a folder.
func read(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	must(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		text, err := os.ReadFile(filepath.Join(dir, name))
		files[name] = string(text)
		return err
	}))
	return files
}

// shop returns the files of the Shop operator as a module of its own, before its import.
func shop(t *testing.T) map[string]string {
	files := read(t, shopFolder)
	maps.DeleteFunc(files, func(name, _ string) bool { return strings.HasPrefix(name, "plugin") || strings.HasPrefix(name, "bin/") })
	for name, text := range files {
		files[name] = strings.ReplaceAll(text, shopPath, "example.com/shop")
	}
	own, err := findModule(".")
	must(t, err)
	files["go.mod"] = "module example.com/shop\n\ngo 1.24\n\nrequire " + library + " " + required(own.file, library) + "\n"
	return files
}

func write(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, text := range files {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o777))
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o666))
	}
	return dir
}

func compiles(t *testing.T, dir string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-o", os.DevNull, "./...")
	cmd.Dir = dir
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v:\n%s", err, output)
	}
}

func hasAll(t *testing.T, what, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if absent, ok := strings.CutPrefix(part, "!"); strings.Contains(text, absent) == ok {
			t.Errorf("%s fails %q:\n%s", what, part, text)
		}
	}
}

func TestImportGivesThePluginThatIsTestedAndChangesNothingElse(t *testing.T) {
	t.Parallel()
	before := shop(t)
	dir := write(t, before)
	result, err := Import(t.Context(), dir, "", t.Output())
	must(t, err)
	after, tested := read(t, dir), read(t, shopFolder)
	for name, text := range before {
		if after[name] != text && name != "go.mod" {
			t.Errorf("%s has changed", name)
		}
	}
	code := func(text string) string {
		_, afterImports, found := strings.Cut(text, "\n)\n")
		if !found {
			t.Fatalf("no imports in:\n%s", text)
		}
		return "\n)\n" + afterImports
	}
	if after["plugin.yaml"] != tested["plugin.yaml"] || code(after["plugin.go"]) != code(tested["plugin.go"]) {
		t.Errorf("the files differ from those in %s:\n%s\n%s", shopFolder, after["plugin.yaml"], after["plugin.go"])
	}
	if _, err := os.Stat(filepath.Join(dir, "crds", "shops.yaml")); err != nil {
		t.Error(err)
	}
	hasAll(t, "the list", strings.Join(result.Todo, "\n"), "region-label", "ENABLE_WEBHOOKS", "!metrics-bind-address")
	compiles(t, dir)
	if _, err := Import(t.Context(), dir, "", t.Output()); err == nil || !strings.Contains(err.Error(), "plugin.yaml exists") {
		t.Errorf("a second import got %v", err)
	}
}

func TestAnUnusualMainStillCompilesAndItsLimitsAreListed(t *testing.T) {
	t.Parallel()
	files := shop(t)
	delete(files, "cmd/main.go")
	for name, text := range read(t, "testdata") {
		files[strings.TrimSuffix(name, ".txt")] = text
	}
	dir := write(t, files)
	result, err := Import(t.Context(), dir, "other", t.Output())
	must(t, err)
	after := read(t, dir)
	hasAll(t, "plugin.go", after["plugin/plugin.go"], "pluginOptions.Cache = caching", "ParseFlags(flag.CommandLine)", "context.Background()", "KeepState", "mgr.GetConfig()",
		`"workers must be positive"`, `Kind: "Pod"`, "IgnoreFailure: true", "!tls", "!Healthz", "!os.Exit", "!unused")
	hasAll(t, "plugin.yaml", after["plugin/plugin.yaml"], "name: other", "example.com/joined", "foregroundDeletion",
		`{apiGroups: [""], resources: [pods], verbs: [delete, deletecollection, list], namespaces: [system]}`, `{apiGroups: [""], resources: [pods]}`)
	hasAll(t, "the list", strings.Join(result.Todo, "\n"), "Runnable", "/metrics", "all.example.com", "not a constant", "goroutine is left out", "namespace, workers")
	compiles(t, dir)
}

func TestEitherMarkersOrGeneratedFilesAreEnoughHoweverTheyAreSaved(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(name, text string) string{
		"only markers": func(name, text string) string {
			if strings.HasPrefix(name, "config/rbac") || strings.HasPrefix(name, "config/webhook") {
				return ""
			}
			return text
		},
		"only files": func(_, text string) string { return strings.ReplaceAll(text, "+kubebuilder", "") },
		"BOM and CRLF": func(name, text string) string {
			if name == "go.mod" {
				return text
			}
			return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")
		},
		"UTF-16": func(name, text string) string {
			if !strings.HasSuffix(name, ".yaml") {
				return text
			}
			var wide []byte
			for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
				wide = append(wide, byte(unit), byte(unit>>8))
			}
			return string(wide)
		},
	} {
		files := shop(t)
		for name, text := range files {
			files[name] = change(name, text)
		}
		p, err := open(write(t, files))
		must(t, err)
		m, err := p.manifest("")
		must(t, err)
		if got := m.yaml(); !bytes.Equal(got, []byte(read(t, shopFolder)["plugin.yaml"])) || len(m.hooks) != 3 {
			t.Errorf("%s gives %d webhooks, and:\n%s", name, len(m.hooks), got)
		}
	}
}

func TestAFailedImportNamesTheCauseAndChangesNothing(t *testing.T) {
	t.Parallel()
	for want, change := range map[string]map[string]string{
		"config/rbac/role.yaml: yaml: line": {"config/rbac/role.yaml": "rules: [\n"},
		"marker.go:3":                       {"api/v1/marker.go": "package v1\n\n// +kubebuilder:rbac:groups=apps,verb=get\n"},
		"broken.go:1":                       {"api/v1/broken.go": "pakage v1"},
		"go mod vendor":                     {"vendor/modules.txt": ""},
		"fix what no longer compiles":       {"go.mod": "module example.com/shop\n", "api/v1/old.go": "package v1\n\nvar _ = gone\n"},
	} {
		files := shop(t)
		maps.Copy(files, change)
		dir := write(t, files)
		if _, err := Import(t.Context(), dir, "", t.Output()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
		if after := read(t, dir); !maps.Equal(after, files) {
			t.Errorf("after %q the files are %v", want, slices.Sorted(maps.Keys(after)))
		}
	}
}
