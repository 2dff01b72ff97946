//go:build linux || darwin

package guard

import (
	"runtime"
	"testing"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"
	"golang.org/x/sys/unix"

	"github.com/davit-run/davit/host/internal/testing/wasmtest"
)

// BenchmarkGuardedOverUnguarded alternates between the two forms of one Go guest, so that both meet
// the same noise, and reports the ratio of their processor times.
func BenchmarkGuardedOverUnguarded(b *testing.B) {
	plain := wasmtest.Build(b, "./testdata/decode")
	guarded, err := Rewrite(plain)
	if err != nil {
		b.Fatal(err)
	}
	rt := wazero.NewRuntime(b.Context())
	defer rt.Close(b.Context())
	wasi_snapshot_preview1.MustInstantiate(b.Context(), rt)
	var guests [2]api.Module
	for i, wasm := range [][]byte{plain, guarded} {
		config := wazero.NewModuleConfig().WithName("").WithStartFunctions("_initialize")
		if guests[i], err = rt.InstantiateWithConfig(b.Context(), wasm, config); err != nil {
			b.Fatal(err)
		}
	}
	for _, export := range []string{"json", "sort"} {
		b.Run(export, func(b *testing.B) {
			functions := [2]api.Function{guests[0].ExportedFunction(export), guests[1].ExportedFunction(export)}
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			var times [2]float64
			for b.Loop() {
				for i, f := range functions {
					started := threadTime(b)
					if out, err := f.Call(b.Context()); err != nil || out[0] == 0 {
						b.Fatal(out, err)
					}
					times[i] += threadTime(b) - started
				}
			}
			b.ReportMetric(times[0]/float64(b.N), "unguarded-ns")
			b.ReportMetric(times[1]/times[0], "ratio")
		})
	}
}

func threadTime(b *testing.B) (nanoseconds float64) {
	var t unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &t); err != nil {
		b.Fatal(err)
	}
	return float64(t.Nano())
}

func BenchmarkRewrite(b *testing.B) {
	wasm := wasmtest.Build(b, "./testdata/decode")
	b.SetBytes(int64(len(wasm)))
	for b.Loop() {
		if _, err := Rewrite(wasm); err != nil {
			b.Fatal(err)
		}
	}
}
