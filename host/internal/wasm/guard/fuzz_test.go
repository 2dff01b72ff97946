package guard

import (
	"context"
	"strings"
	"testing"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"

	w "github.com/davit-run/davit/host/internal/testing/wasmtest"
)

func valid(rt wazero.Runtime, wasm []byte) (ok bool) {
	defer func() { _ = recover() }() // wazero's validator indexes past the end of some invalid bodies
	compiled, err := rt.CompileModule(context.Background(), wasm)
	return err == nil && compiled.Close(context.Background()) == nil
}

func interpreter(tb testing.TB) wazero.Runtime {
	rt := wazero.NewRuntimeWithConfig(tb.Context(), wazero.NewRuntimeConfigInterpreter().WithDebugInfoEnabled(false))
	tb.Cleanup(func() { _ = rt.Close(context.Background()) })
	return rt
}

// TestEveryOpcodeOfWazeroIsKnown tries each opcode in unreachable code, where any operand types will
// do, with ever more zero bytes after it until wazero accepts it.
func TestEveryOpcodeOfWazeroIsKnown(t *testing.T) {
	rt := interpreter(t)
	opcodes := []string{"\x1c\x01\x7f", "\xd0\x70", "\x02\x40\x0b", "\x03\x40\x0b", "\x04\x40\x05\x0b"}
	for op := range 256 {
		opcodes = append(opcodes, "\xfc"+w.Number(op), "\xfd"+w.Number(op), "\xfe"+w.Number(op))
		if op < opMisc && op != opEnd {
			opcodes = append(opcodes, string([]byte{byte(op)}))
		}
	}
	accepted := 0
	for _, opcode := range opcodes {
		for operands := range 17 {
			code := opcode + strings.Repeat("\x00", operands)
			m := w.Module{
				Functions: []w.Function{{Name: "run", Locals: w.I32, Body: "\x00" + code + "\x00"}},
				Sections: map[byte]string{secTable: w.Vector("\x70\x00\x01"), secGlobal: w.Vector("\x7f\x01\x41\x00\x0b"),
					secElement: w.Vector("\x01\x00\x00"), secDataCount: "\x01"},
			}
			if !valid(rt, m.Bytes()) {
				continue
			}
			accepted++
			if guarded, err := Rewrite(m.Bytes()); err != nil || !valid(rt, guarded) {
				t.Errorf("wazero accepts % x, but not its guarded form: %v", code, err)
			}
			break
		}
	}
	if accepted < 430 {
		t.Errorf("only %d opcodes were tried", accepted)
	}
}

// FuzzRewrite checks that a valid module stays valid, and that each of its functions then ends once
// the stop flag is set.
func FuzzRewrite(f *testing.F) {
	for _, m := range endless() {
		f.Add(m.Bytes())
	}
	for _, wasm := range refused() {
		f.Add(wasm)
	}
	rt := interpreter(f)
	f.Fuzz(func(t *testing.T, wasm []byte) {
		guarded, err := Rewrite(wasm)
		if err != nil {
			return
		}
		face, err := Inspect(guarded)
		if err != nil {
			t.Fatalf("the guarded module cannot be read: %v", err)
		}
		if !valid(rt, guarded) {
			// Only without its custom sections is the original safe to give to wazero.
			m, _ := split(wasm)
			if m.names = nil; valid(rt, m.encode()) {
				t.Fatal("the guard made a valid module invalid")
			}
			return
		}
		if face.InitialMemory > 1<<20 {
			return
		}
		runStopped(t, guarded)
	})
}

func runStopped(t *testing.T, guarded []byte) {
	rt := wazero.NewRuntimeWithConfig(t.Context(), wazero.NewRuntimeConfigInterpreter().WithMemoryLimitPages(32))
	defer rt.Close(t.Context())
	guest, err := rt.InstantiateWithConfig(t.Context(), guarded, wazero.NewModuleConfig().WithStartFunctions())
	if err != nil {
		return // it has imports, or segments that do not fit
	}
	guest.ExportedGlobal(ExportStop).(api.MutableGlobal).Set(1)
	for name, def := range guest.ExportedFunctionDefinitions() {
		guest.ExportedGlobal(ExportFuel).(api.MutableGlobal).Set(100)
		_, _ = guest.ExportedFunction(name).Call(t.Context(), make([]uint64, len(def.ParamTypes()))...) // any end will do
	}
}
