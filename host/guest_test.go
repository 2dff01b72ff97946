package host_test

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/davit-run/davit/abi"
	w "github.com/davit-run/davit/host/internal/testing/wasmtest"
)

// guest describes a tiny Wasm plugin. It watches the ConfigMaps of a namespace, and on every reconcile
// creates a Record there that holds its version, its davit_init input and its request.
type guest struct {
	namespace, version string
	watch              string // a further abi.Watch, as JSON
	call               string // further abi.Calls, one on each line, which are made first
	quiet              bool   // it creates no Record
	outcome            string // of every reconcile, if not done
	abi                int    // 0 for the host's
	traps              bool   // every reconcile fails
	trapsLast          bool   // it fails after its calls
	filtered           bool   // its watch asks davit_map, which lets one object pass
	ballast            int    // bytes of data that only add to its size
}

func (g guest) module() w.Module {
	const read, call, reply, window = 0, 1, 2, 2048
	var data strings.Builder
	place := func(text string) (at int) {
		data.WriteString(text)
		return data.Len() - len(text)
	}
	span := func(text string) string { return w.Const64(place(text)) + w.Const64(len(text)) }

	watches := fmt.Sprintf(`{"name":"maps","controller":"main","apiVersion":"v1","kind":"ConfigMap","namespaces":[%q]}`, g.namespace)
	if g.filtered {
		watches = strings.Replace(watches, "{", `{"filtered":true,`, 1)
	}
	if g.watch != "" {
		watches += "," + g.watch
	}
	declare := span(fmt.Sprintf(`{"abi":%d,"controllers":[{"name":"main"}],"watches":[%s]}`, max(g.abi, abi.Version), watches))
	done := span(fmt.Sprintf(`{"outcome":%q,"message":"as told"}`, cmp.Or(g.outcome, "done")))
	passed := span(`{"results":[{}]}`)
	var first string
	for line := range strings.Lines(g.call) {
		first += span(line) + w.Call(call) + w.Drop
	}
	if g.traps {
		first = w.Unreachable
	}
	if g.trapsLast {
		first += w.Unreachable
	}
	// The inputs are read into windows of blanks inside the call.
	start := place(fmt.Sprintf(`{"create":{"key":{"apiVersion":"test.example.com/v1","kind":"Record","namespace":%q},`+
		`"body":{"metadata":{"generateName":"r-"},"spec":{"version":%q,"init":`, g.namespace, g.version))
	initAt := place(strings.Repeat(" ", window) + `,"request":`)
	requestAt := place(strings.Repeat(" ", window) + "}}}}")
	record := w.Const64(start) + w.Const64(data.Len()-start) + w.Call(call) + w.Drop
	if g.quiet {
		record = ""
	}
	readTo := func(at int) string {
		return w.Const32(int32(at)) + w.Const32(' ') + w.Const32(window) + w.MemoryFill + w.Const64(at) + w.Const64(window) + w.Call(read) + w.Drop
	}
	place(strings.Repeat("x", g.ballast))

	return w.Module{
		Pages: 1 + data.Len()>>16,
		Data:  data.String(),
		Imports: []w.Import{
			{Module: abi.ImportModule, Name: abi.ImportDirectRead, Params: w.I64 + w.I64, Results: w.I64},
			{Module: abi.ImportModule, Name: abi.ImportDirectCall, Params: w.I64 + w.I64, Results: w.I64},
			{Module: abi.ImportModule, Name: abi.ImportDirectReturn, Params: w.I64 + w.I64},
		},
		Functions: []w.Function{
			{Name: abi.ExportInit, Results: w.I32, Body: readTo(initAt) + declare + w.Call(reply) + w.Const32(0)},
			{Name: abi.ExportMap, Results: w.I32, Body: passed + w.Call(reply) + w.Const32(0)},
			{Name: abi.ExportReconcile, Results: w.I32, Body: readTo(requestAt) + first + record + done + w.Call(reply) + w.Const32(0)},
		},
	}
}

func (g guest) wasm() string { return string(g.module().Bytes()) }
