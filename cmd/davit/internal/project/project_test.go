package project

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const (
	manifest = "apiVersion: davit.dev/v1alpha1\nkind: Plugin\nmetadata: {name: a}\nspec:\n  module: {path: out/a.wasm}\n"
	program  = "package main\n\nfunc main() {}\n"
)

func write(t *testing.T, dir string, files map[string]string) string {
	t.Helper()
	for name, text := range files {
		file := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func open(t *testing.T, dir string) Project {
	t.Helper()
	p, err := Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestTheManifestIsReadInEveryForm(t *testing.T) {
	for file, text := range map[string]string{
		"plugin.yaml": "\ufeff# note\r\n" + strings.ReplaceAll(manifest, "\n", "\r\n"),
		"plugin.yml":  "---\n---\nkind: Other\nspec: {module: 3}\n---\n- a list\n---\n" + manifest,
		"plugin.json": "{\n\t\"kind\": \"Plugin\", \"metadata\": {\"name\": \"a\"}, \"spec\": {\"module\": {\"path\": \"out/a.wasm\"}}}",
	} {
		dir := write(t, t.TempDir(), map[string]string{file: text})
		if p := open(t, dir); p.Name != "a" || p.Module != filepath.Join(dir, "out", "a.wasm") {
			t.Errorf("%s: got %+v", file, p)
		}
	}
}

func TestWhatCannotBeBuiltSaysWhyAndLosesNothing(t *testing.T) {
	for want, files := range map[string]map[string]string{
		"has no plugin.yaml":           {"main.go": program},
		"plugin.yaml: yaml: line":      {"plugin.yaml": "a: b\nc: ["},
		"has 2 documents":              {"plugin.yaml": manifest + "---\n" + manifest},
		"spec.module.path: is missing": {"plugin.yaml": "kind: Plugin\nspec: {module: {image: r.test/a:v1}}"},
		"has no Go files":              {"plugin.yaml": manifest, "a_test.go": program},
		"is not a Wasm module":         {"plugin.yaml": strings.Replace(manifest, "out/a.wasm", "main.go", 1), "main.go": program},
	} {
		dir := write(t, t.TempDir(), files)
		p, err := Open(dir)
		if err == nil {
			_, err = p.Build(t.Context(), io.Discard)
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		for name, text := range files {
			if now, _ := os.ReadFile(filepath.Join(dir, name)); string(now) != text {
				t.Errorf("%s: %s was changed", want, name)
			}
		}
	}
}

func TestTheModuleGoesWhereTheManifestSaysAndOutlivesAFailedBuild(t *testing.T) {
	dir := write(t, filepath.Join(t.TempDir(), "with space"), map[string]string{"plugin.yaml": manifest, "main.go": program, "go.mod": "module example.com/a\n\ngo 1.26\n"})
	p := open(t, dir)
	built, err := p.Build(t.Context(), t.Output())
	module, _ := os.ReadFile(filepath.Join(dir, "out", "a.wasm"))
	if err != nil || built.Size != len(module) || !bytes.HasPrefix(module, []byte("\x00asm")) || !bytes.Contains(module, []byte("_initialize")) {
		t.Fatalf("got %v, %v and a file of %d bytes; want a Wasm library", built, err, len(module))
	}

	write(t, dir, map[string]string{"main.go": program + "var x = nothing\n"})
	var output strings.Builder
	if _, err := p.Build(t.Context(), &output); err == nil || !strings.Contains(output.String(), "main.go:4:9: undefined: nothing") {
		t.Errorf("got %v and the output %q", err, &output)
	}
	now, _ := os.ReadFile(built.File)
	if entries, _ := os.ReadDir(filepath.Join(dir, "out")); len(entries) != 1 || !bytes.Equal(now, module) {
		t.Errorf("want only the old module, got %v", entries)
	}

	t.Setenv("PATH", t.TempDir())
	if _, err := p.Build(t.Context(), io.Discard); err == nil || !strings.Contains(err.Error(), "install Go") {
		t.Errorf("without Go: got %v", err)
	}
}

func TestOnlyWhatABuildReadsChangesTheStamp(t *testing.T) {
	root := write(t, t.TempDir(), map[string]string{
		"go.mod":             "module example.com/a\n\ngo 1.26\n",
		"shared/shared.go":   "package shared\n",
		"plugin/plugin.yaml": manifest,
		"plugin/page.html":   "",
		"plugin/main.go":     "package main\n\nimport (\n_ \"embed\"\n_ \"example.com/a/shared\"\n)\n\n//go:embed page.html\nvar page string\n\nfunc main() { broken",
	})
	p := open(t, filepath.Join(root, "plugin"))
	inputs := p.Inputs(t.Context())
	for file, counts := range map[string]bool{
		"plugin/main.go": true, "plugin/new/new.go": true, "plugin/page.html": true, "plugin/plugin.yaml": true, "shared/more.go": true, "go.mod": true, "go.sum": true,
		"plugin/dev.log": false, "plugin/out/a.wasm": false, "plugin/main_test.go": false, "plugin/.#main.go": false, "other/other.go": false,
	} {
		before := p.SourceStamp(inputs)
		write(t, root, map[string]string{file: "saved"})
		if changed := p.SourceStamp(inputs) != before; changed != counts {
			t.Errorf("saving %s changed the stamp: %t, want %t", file, changed, counts)
		}
	}
}

func TestTheSameSourceGivesTheSameModuleInAnyFolder(t *testing.T) {
	var modules []string
	for range 2 {
		built, err := open(t, write(t, t.TempDir(), map[string]string{"plugin.yaml": manifest, "main.go": program, "go.mod": "module example.com/a\n\ngo 1.26\n"})).Build(t.Context(), t.Output())
		if err != nil {
			t.Fatal(err)
		}
		module, _ := os.ReadFile(built.File)
		modules = append(modules, string(module))
	}
	if modules[0] != modules[1] || modules[0] == "" {
		t.Error("the modules differ")
	}
}
