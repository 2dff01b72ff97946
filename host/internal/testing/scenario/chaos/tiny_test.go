//go:build unix

package chaos

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/testing/hosttest"
	w "github.com/davit-run/davit/host/internal/testing/wasmtest"
)

// tiny is a plugin that may read the core group, and reconciles what watch selects by making a call, if it has one,
// and running body.
type tiny struct {
	name, limits, watch, resync, call, body, outcome string
	more                                             []w.Function
}

// recurse is the function of a tiny plugin that calls itself twice, with an argument that is one less each time.
const recurse = 5

func (p tiny) write(t *testing.T, dir string) {
	declared := fmt.Sprintf(`{"abi":1,"controllers":[{"name":"main"%s}],"watches":[{"name":"own","controller":"main","apiVersion":"v1",%s}]}`, p.resync, p.watch)
	result := fmt.Sprintf(`{"outcome":%q}`, p.outcome)
	span := func(offset int, text string) string { return w.Const64(offset) + w.Const64(len(text)) }
	if p.call != "" {
		p.body = span(len(declared+result), p.call) + w.Call(2) + w.Drop + p.body
	}
	deeper := w.Get(0) + w.Const32(1) + "\x6b" + w.Call(recurse)
	module := w.Module{
		Data: declared + result + p.call,
		Imports: []w.Import{
			{Module: abi.ImportModule, Name: abi.ImportDirectRead, Params: w.I64 + w.I64, Results: w.I64},
			{Module: abi.ImportModule, Name: abi.ImportDirectReturn, Params: w.I64 + w.I64},
			{Module: abi.ImportModule, Name: abi.ImportDirectCall, Params: w.I64 + w.I64, Results: w.I64},
		},
		Functions: []w.Function{
			{Name: abi.ExportInit, Results: w.I32, Body: span(0, declared) + w.Call(1) + w.Const32(0)},
			{Name: abi.ExportReconcile, Results: w.I32, Body: p.body + span(len(declared), result) + w.Call(1) + w.Const32(0)},
			{Params: w.I32, Body: w.Get(0) + w.If(deeper+deeper)},
		},
	}
	module.Functions = append(module.Functions, p.more...)
	manifest := fmt.Appendf(nil, `{apiVersion: davit.dev/v1alpha1, kind: Plugin, metadata: {name: %s}, spec: {module: {path: %[1]s.wasm}, limits: %s,
  permissions: [{apiGroups: [""], resources: ["*"], verbs: [get, list, watch]}]}}`, p.name, p.limits)
	hosttest.Must(t, errors.Join(os.WriteFile(filepath.Join(dir, p.name+".wasm"), module.Bytes(), 0o600), os.WriteFile(filepath.Join(dir, p.name+".yaml"), manifest, 0o600)))
}
