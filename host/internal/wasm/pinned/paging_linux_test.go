//go:build amd64 || arm64

package pinned

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	w "github.com/davit-run/davit/host/internal/testing/wasmtest"
)

func TestLargeCodeIsPagedFromAFileUntilItIsClosed(t *testing.T) {
	wasm := w.Module{Functions: []w.Function{{Name: "run", Results: w.I32, Body: w.Const32(7)}}}
	for range 400 {
		wasm.Functions = append(wasm.Functions, w.Function{Params: w.I32, Body: w.Get(0) + strings.Repeat("\x28\x02\x00", 80) + w.Drop})
	}
	dir := t.TempDir()
	mappings := func() int {
		maps, err := os.ReadFile("/proc/self/maps")
		if err != nil {
			t.Fatal(err)
		}
		return strings.Count(string(maps), dir)
	}
	files := func() []string {
		paths, _ := filepath.Glob(filepath.Join(dir, "*", "*"))
		return paths
	}
	for _, source := range []string{"compiled", "read from the cache"} {
		in, done := start(t, wasm, dir, &Memories{Limit: 64 << 20})
		misplaced := &Instance{code: &Code{}, lastFunction: in.lastFunction + 1<<16}
		if misplaced.PageFromFile(files, dir) == nil {
			t.Fatal("memory that is not the code was replaced")
		}
		if err := in.PageFromFile(files, dir); err != nil || mappings() != 1 {
			t.Fatalf("%s: %d mappings, %v", source, mappings(), err)
		}
		if status, err := in.CallDirectly(t.Context(), "run"); status != 7 {
			t.Fatal(status, err)
		}
		done()
		for deadline := time.Now().Add(time.Minute); mappings() > 0; runtime.GC() {
			if time.Now().After(deadline) {
				t.Fatal("closed code is still mapped")
			}
		}
	}
}
