//go:build amd64 || arm64

package engine

import (
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	w "github.com/davit-run/davit/host/internal/testing/wasmtest"
)

// This also fails if a new wazero changes the format of its cache.
func TestLargeCodeIsPagedFromAFileUntilItIsUnloaded(t *testing.T) {
	wasm := relays()["direct"]
	for range 400 {
		wasm.Functions = append(wasm.Functions, w.Function{Params: w.I32, Body: w.Get(0) + strings.Repeat("\x28\x02\x00", 80) + w.Drop})
	}
	e := newEngine(t, Options{CacheDir: t.TempDir()})
	mappings := func() int {
		maps, err := os.ReadFile("/proc/self/maps")
		if err != nil {
			t.Fatal(err)
		}
		return strings.Count(string(maps), e.cache.dir)
	}
	m := start(t, e, wasm.Bytes(), testLimits)
	for range 2 {
		if got := reconcile(t, m, "one") + reconcile(t, m, "two"); got != "onetwo" || mappings() != 1 {
			t.Fatalf("got %q with %d mappings", got, mappings())
		}
		misplaced := m.code.landmark.Load() + 1<<16
		if pageFromFile(misplaced, cachedFiles(e.cache.dir), e.cache.dir) == nil {
			t.Fatal("memory that is not the code was replaced")
		}
		m.shed(time.Now().Add(time.Hour), false)
		eventually(t, "the code is unmapped", func() bool {
			runtime.GC()
			return mappings() == 0
		})
	}
}
