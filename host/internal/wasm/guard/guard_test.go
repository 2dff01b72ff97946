package guard

import (
	"context"
	"runtime"
	"strings"
	"testing"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"

	w "github.com/davit-run/davit/host/internal/testing/wasmtest"
)

const (
	i32Add = string(rune(opI32Add))
	i32Sub = string(rune(opI32Sub))
)

// doubling calls next twice with one less, so it runs for 2^n steps with no loop and little stack.
func doubling(next string) string {
	less := w.Get(0) + w.Const32(1) + i32Sub
	return w.Get(0) + w.If(less+next+less+next)
}

func run(body string) w.Module {
	return w.Module{Functions: []w.Function{{Name: "run", Body: body}}}
}

// endless holds modules whose export "run" would not return in a lifetime.
func endless() map[string]w.Module {
	recursion := func(body string) []w.Function {
		return []w.Function{{Name: "run", Body: w.Const32(200) + w.Call(1)}, {Params: w.I32, Body: body}}
	}
	fill := w.Const32(0) + w.Const32(1) + w.Const32(64<<20) + w.MemoryFill
	return map[string]w.Module{
		"loop":                    run(w.Forever("")),
		"loop through br_table":   run("\x03\x40" + w.Const32(0) + "\x0e\x01\x00\x00\x0b"),
		"loop of jumps as Go's":   {Functions: []w.Function{{Name: "run", Locals: w.I32, Body: twoTargets(jump(1, 1), jump(0, 0))}}},
		"loop with a parameter":   {Functions: []w.Function{{Name: "run", Body: w.Const32(0) + "\x03\x01\x0c\x00\x0b"}, {Params: w.I32}}},
		"loop after vector code":  run("\xfd\x0c" + strings.Repeat("\x03", 16) + "\xfd\x80\x01" + w.Drop + w.Forever("")),
		"loop of large fills":     {Pages: 1024, Functions: []w.Function{{Name: "run", Body: w.Forever(fill)}}},
		"recursion":               {Functions: recursion(doubling(w.Call(1)))},
		"recursion beside a loop": {Functions: recursion("\x02\x40\x0c\x00\x03\x40\x0b\x0b" + doubling(w.Call(1)))},
		"recursion through a table": {
			Functions: recursion(doubling(w.Const32(0) + "\x11\x01\x00")),
			Sections:  map[byte]string{secTable: w.Vector("\x70\x00\x01"), secElement: w.Vector("\x00" + w.Const32(0) + "\x0b\x01\x01")},
		},
	}
}

func instantiate(t *testing.T, m w.Module) api.Module {
	t.Helper()
	guarded, err := Rewrite(m.Bytes())
	if err != nil {
		t.Fatal(err)
	}
	rt := wazero.NewRuntime(t.Context())
	t.Cleanup(func() { _ = rt.Close(context.Background()) })
	guest, err := rt.InstantiateWithConfig(t.Context(), guarded, wazero.NewModuleConfig().WithStartFunctions())
	if err != nil {
		t.Fatal(err)
	}
	return guest
}

// stopWhileRunning collects garbage, which hangs unless the guest yields, and then stops the guest.
func stopWhileRunning(t *testing.T, guest api.Module, export string) {
	t.Helper()
	ended := make(chan error)
	go func() {
		_, err := guest.ExportedFunction(export).Call(t.Context())
		ended <- err
	}()
	for guest.ExportedGlobal(ExportFuel).Get() == 0 {
		runtime.Gosched()
	}
	runtime.GC()
	guest.ExportedGlobal(ExportStop).(api.MutableGlobal).Set(1)
	if err := <-ended; err == nil || !strings.Contains(err.Error(), "unreachable") {
		t.Fatalf("the guest ended with %v, want the guard's trap", err)
	}
}

func TestEndlessGuestsYieldAndStop(t *testing.T) {
	for name, m := range endless() {
		t.Run(name, func(t *testing.T) { stopWhileRunning(t, instantiate(t, m), "run") })
	}
}

func TestStartFunctionWaitsUntilItCanBeStopped(t *testing.T) {
	m := run(w.Forever(""))
	m.Sections = map[byte]string{secStart: w.Number(0)}
	stopWhileRunning(t, instantiate(t, m), ExportStart)
}

func TestBulkOperationsBurnFuelByLengthAndStillWork(t *testing.T) {
	const length = 60_000
	guest := instantiate(t, w.Module{Functions: []w.Function{
		{Name: "fill", Params: w.I32, Body: w.Const32(0) + w.Const32(7) + w.Get(0) + w.MemoryFill},
	}})
	fuel := guest.ExportedGlobal(ExportFuel).(api.MutableGlobal)
	fuel.Set(refill)
	if _, err := guest.ExportedFunction("fill").Call(t.Context(), length); err != nil {
		t.Fatal(err)
	}
	if burnt := refill - fuel.Get(); burnt != length>>bulkShift {
		t.Errorf("burnt %d, want %d", burnt, length>>bulkShift)
	}
	if edge, _ := guest.Memory().Read(length-1, 2); string(edge) != "\x07\x00" {
		t.Errorf("the fill ends in %q", edge)
	}
}

func TestResultsSurviveRefuelling(t *testing.T) {
	// The running sum stays on the stack, as the loop's parameter, across every check.
	step := w.Get(0) + i32Add + w.Get(0) + w.Const32(1) + i32Sub + "\x22\x00\x0d\x00"
	guest := instantiate(t, w.Module{Functions: []w.Function{
		{Name: "sum", Params: w.I32, Results: w.I32, Body: w.Const32(0) + "\x03\x00" + step + "\x0b"},
	}})
	const n = 5 * refill
	out, err := guest.ExportedFunction("sum").Call(t.Context(), n)
	if want := uint32(n * (n + 1) / 2 % (1 << 32)); err != nil || uint32(out[0]) != want {
		t.Fatalf("got %v, %v; want %d", out, err, want)
	}
}

func TestCallsNestUpToTheLimitHoweverManyThereAre(t *testing.T) {
	guest := instantiate(t, w.Module{Functions: []w.Function{
		{Name: "nest", Params: w.I32, Locals: w.I64, Body: w.Get(0) + w.If(w.Get(0)+w.Const32(1)+i32Sub+w.Call(0))},
		{Name: "tree", Params: w.I32, Body: doubling(w.Call(1))},
	}})
	depth := guest.ExportedGlobal(ExportDepth).(api.MutableGlobal)
	for _, c := range []struct {
		export string
		n      uint64
		traps  bool
	}{{"nest", MaxDepth - 1, false}, {"nest", MaxDepth + 128, true}, {"tree", 18, false}} {
		depth.Set(0)
		if _, err := guest.ExportedFunction(c.export).Call(t.Context(), c.n); (err != nil) != c.traps || TooDeep(depth.Get()) != c.traps {
			t.Errorf("%s(%d) ended at depth %d with %v", c.export, c.n, depth.Get(), err)
		}
	}
}

func TestTablesCannotGrowWithoutBound(t *testing.T) {
	guest := instantiate(t, w.Module{
		Functions: []w.Function{{Name: "grow", Params: w.I32, Results: w.I32, Body: "\xd0\x70" + w.Get(0) + "\xfc\x0f\x00"}},
		Sections:  map[byte]string{secTable: w.Vector("\x70\x00\x01")},
	})
	for _, step := range []struct{ by, want int32 }{{maxTableEntries, -1}, {10, 1}} {
		out, err := guest.ExportedFunction("grow").Call(t.Context(), uint64(step.by))
		if err != nil || int32(out[0]) != step.want {
			t.Errorf("growing by %d gave %v, %v; want %d", step.by, out, err, step.want)
		}
	}
}

func TestFunctionReferencesAllocateNothing(t *testing.T) {
	store := w.Const32(0) + "\xd2\x01\x26\x00"
	guest := instantiate(t, w.Module{
		Functions: []w.Function{
			{Name: "run", Results: w.I32, Body: strings.Repeat(store, 100) + w.Const32(0) + "\x11\x01\x00"},
			{Name: "answer", Results: w.I32, Body: w.Const32(42)},
		},
		Sections: map[byte]string{secTable: w.Vector("\x70\x00\x01")},
	})
	f, stack := guest.ExportedFunction("run"), make([]uint64, 1)
	allocations := testing.AllocsPerRun(10, func() {
		if err := f.CallWithStack(t.Context(), stack); err != nil || stack[0] != 42 {
			t.Fatal(stack, err)
		}
	})
	if allocations > 10 {
		t.Errorf("a call made %v allocations", allocations)
	}
}

func with(id byte, content string) []byte {
	m := run("")
	m.Sections = map[byte]string{id: content}
	return m.Bytes()
}

// refused maps part of the error to a module that must get it.
func refused() map[string][]byte {
	whole := run("").Bytes()
	return map[string][]byte{
		"is not WebAssembly":            []byte("apiVersion: v1"),
		"only 0 bytes":                  nil,
		"ends inside a section":         whole[:len(whole)-1],
		"last sections are missing":     whole[:strings.LastIndex(string(whole), "\x0a\x04")],
		"is a component":                []byte("\x00asm\x0d\x00\x01\x00"),
		"out of order":                  append(whole[:len(whole):len(whole)], secType, 1, 0),
		"names global 0":                run(w.Const32(1000) + "\x24\x00").Bytes(),
		"names global 1":                with(secExport, w.Vector("\x01g\x03\x01")),
		"names local 0":                 run(w.Const32(0) + w.Set(0)).Bytes(),
		"names function 1":              run(w.Call(1)).Bytes(),
		"names function 2":              with(secElement, w.Vector("\x01\x00\x01\x02")),
		"the opcode 0x12":               run("\x12\x00").Bytes(),
		"vector opcode that ends in":    run("\xfd\x80\x03\x40\x0c\x00\x0b").Bytes(),
		"goes on after its end":         run("\x0b" + w.Forever("")).Bytes(),
		"more than 50000 locals":        with(secCode, w.Vector("\x08\x01\xff\xff\xff\xff\x0f\x7f\x0b")),
		"in the middle of an entry":     with(secData, "\xff\xff\xff\xff\x0f"),
		"entries in them":               with(secTable, w.Vector("\x70\x00"+w.Number(1<<27))),
		"exactly one memory":            with(secMemory, w.Vector()),
		"the kind of limit 0x03":        with(secMemory, w.Vector("\x03\x01\x01")),
		"the host offers only function": with(secImport, w.Vector("\x03env\x06memory\x02\x00\x01")),
	}
}

func TestBadModulesAreRefusedWithTheCause(t *testing.T) {
	for want, wasm := range refused() {
		if _, err := Rewrite(wasm); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("got %v, want one line with %q", err, want)
		}
	}
}

func TestTrapsKeepTheNamesOfFunctions(t *testing.T) {
	m := run(w.Unreachable)
	m.Sections = map[byte]string{secCustom: "\x04name\x01\x0a\x01\x00\x07culprit"}
	if _, err := instantiate(t, m).ExportedFunction("run").Call(t.Context()); err == nil || !strings.Contains(err.Error(), "culprit") {
		t.Fatalf("got %v", err)
	}
}

func TestJoiningDataSegmentsKeepsTheMemory(t *testing.T) {
	segment := func(offset int32, text string) string {
		return "\x00" + w.Const32(offset) + "\x0b" + w.Number(len(text)) + text
	}
	for name, c := range map[string]struct {
		segments []string
		want     string
		joined   bool
	}{
		"apart":       {[]string{segment(5, "c"), segment(1, "ab"), segment(6, "d"), segment(1000, "e")}, "\x00ab\x00\x00cd", true},
		"overlapping": {[]string{segment(4, "ab"), segment(0, "c"), segment(5, "d"), segment(1000, "e")}, "c\x00\x00\x00ad", false},
		"passive":     {[]string{segment(0, "a"), "\x01\x01b", segment(1, "c"), segment(1000, "e")}, "ac", false},
	} {
		m := run("")
		m.Sections = map[byte]string{secData: w.Vector(c.segments...)}
		got, _ := instantiate(t, m).Memory().Read(0, 1001)
		if want := c.want + strings.Repeat("\x00", 1000-len(c.want)) + "e"; string(got) != want {
			t.Errorf("%s: the memory starts with %q", name, got[:8])
		}
		if parsed, _ := declarations(m.Bytes()); (parsed.joinedData()[0] == 2) != c.joined {
			t.Errorf("%s: %d segments are left", name, parsed.joinedData()[0])
		}
	}
}
