// Package sdkcopy keeps a copy of Davit's Go module in a plugin's folder, so that the plugin builds
// and tests with nothing but the davit binary and Go.
package sdkcopy

import (
	"embed"
	"fmt"
	"go/parser"
	"go/token"
	"io/fs"
	"path"
	"strings"
	_ "unsafe" // for go:linkname

	_ "github.com/davit-run/davit/abi"  // defines abiSource
	_ "github.com/davit-run/davit/host" // defines hostSource
	_ "github.com/davit-run/davit/sdk"  // defines sdkSource
)

// Module is the path of the module that is copied.
const Module = "github.com/davit-run/davit"

// A package cannot embed from a parent folder, so each of these embeds its own source.
var (
	//go:linkname abiSource github.com/davit-run/davit/abi.source
	abiSource embed.FS
	//go:linkname hostSource github.com/davit-run/davit/host.source
	hostSource embed.FS
	//go:linkname sdkSource github.com/davit-run/davit/sdk.source
	sdkSource embed.FS
)

//go:generate cp ../../../../go.mod go.mod.txt
//go:generate cp ../../../../go.sum go.sum.txt
var (
	//go:embed go.mod.txt
	goMod []byte
	//go:embed go.sum.txt
	goSum []byte
)

// public lists the packages that a plugin or its tests may import.
var public = []string{"abi", "sdk", "sdk/sdkhttp", "sdk/sdktest", "host", "host/controlplane", "host/internal/testing/precompile"}

// tree holds the contents of files by their slash-separated paths.
type tree map[string][]byte

// embedded returns the public packages and all that they import from the module, without tests.
func embedded() (tree, error) {
	files := tree{"go.mod": goMod, "go.sum": goSum}
	seen := map[string]bool{}
	for _, pkg := range public {
		if err := files.addPackage(pkg, seen); err != nil {
			return nil, fmt.Errorf("this davit binary lacks source of the SDK: %w", err)
		}
	}
	return files, nil
}

func (t tree) addPackage(pkg string, seen map[string]bool) error {
	if seen[pkg] {
		return nil
	}
	seen[pkg] = true
	top, dir, _ := strings.Cut(pkg, "/")
	source := map[string]embed.FS{"abi": abiSource, "host": hostSource, "sdk": sdkSource}[top]
	entries, err := fs.ReadDir(source, path.Clean(dir))
	if err != nil {
		return fmt.Errorf("package %s: %w", pkg, err)
	}
	for _, entry := range entries {
		name := entry.Name()
		if entry.IsDir() || strings.HasSuffix(name, "_test.go") || (dir == "" && name == "source.go") {
			continue
		}
		data, err := source.ReadFile(path.Join(dir, name))
		if err != nil {
			return err
		}
		t[path.Join(pkg, name)] = data
		if path.Ext(name) != ".go" {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, data, parser.ImportsOnly)
		if err != nil {
			return err
		}
		for _, spec := range file.Imports {
			if imported, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), Module+"/"); ours {
				if err := t.addPackage(imported, seen); err != nil {
					return err
				}
			}
		}
	}
	return nil
}
