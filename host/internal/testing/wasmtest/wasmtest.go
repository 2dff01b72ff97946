// Package wasmtest makes Wasm modules for tests. It builds Go guests, and assembles tiny modules that compile far faster.
package wasmtest

import (
	"encoding/binary"
	"maps"
	"strings"
)

// The value types.
const (
	I32 = "\x7f"
	I64 = "\x7e"
)

// Instructions without operands.
const (
	Unreachable = "\x00"
	Drop        = "\x1a"
	MemoryGrow  = "\x40\x00"
	MemoryFill  = "\xfc\x0b\x00"
)

// Module describes a module with one memory. Functions are numbered from 0, imports first.
type Module struct {
	Imports   []Import
	Functions []Function
	// Pages is the initial size of the memory. It is at least 1.
	Pages int
	// Data is placed at address 0.
	Data string
	// Sections holds the contents of further sections, by id.
	Sections map[byte]string
}

// Import is an imported function. Params and Results are value types, joined.
type Import struct{ Module, Name, Params, Results string }

// Function is a function of the module, exported if it has a name. Body lacks the final end.
type Function struct{ Name, Params, Results, Locals, Body string }

// Bytes returns the binary. Each function has a type of its own, with the same index.
func (m Module) Bytes() []byte {
	var types, imports, functions, exports, code []string
	signature := func(params, results string) string {
		types = append(types, "\x60"+sized(params)+sized(results))
		return Number(len(types) - 1)
	}
	for _, i := range m.Imports {
		imports = append(imports, sized(i.Module)+sized(i.Name)+"\x00"+signature(i.Params, i.Results))
	}
	for _, f := range m.Functions {
		index := signature(f.Params, f.Results)
		functions = append(functions, index)
		if f.Name != "" {
			exports = append(exports, sized(f.Name)+"\x00"+index)
		}
		var locals []string
		for i := range len(f.Locals) {
			locals = append(locals, "\x01"+f.Locals[i:i+1])
		}
		code = append(code, sized(Vector(locals...)+f.Body+"\x0b"))
	}
	sections := map[byte]string{
		1: Vector(types...), 2: Vector(imports...), 3: Vector(functions...), 5: Vector("\x00" + Number(max(m.Pages, 1))),
		7: Vector(exports...), 10: Vector(code...), 11: Vector("\x00" + Const32(0) + "\x0b" + sized(m.Data)),
	}
	maps.Copy(sections, m.Sections)
	out := []byte("\x00asm\x01\x00\x00\x00")
	for _, id := range []byte{1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 10, 11, 0} {
		if content, ok := sections[id]; ok {
			out = append(append(out, id), sized(content)...)
		}
	}
	return out
}

// Number encodes an unsigned number.
func Number(n int) string { return string(binary.AppendUvarint(nil, uint64(n))) }

// Vector encodes a list of encoded items.
func Vector(items ...string) string { return Number(len(items)) + strings.Join(items, "") }

func sized(s string) string { return Number(len(s)) + s }

func signed(n int64) string {
	var b []byte
	for ; n < -0x40 || n >= 0x40; n >>= 7 {
		b = append(b, byte(n)|0x80)
	}
	return string(append(b, byte(n)&0x7f))
}

// Const32 is i32.const.
func Const32(n int32) string { return "\x41" + signed(int64(n)) }

// Const64 is i64.const.
func Const64(n int) string { return "\x42" + signed(int64(n)) }

// Call calls a function.
func Call(function int) string { return "\x10" + Number(function) }

// Get is local.get.
func Get(local int) string { return "\x20" + Number(local) }

// Set is local.set.
func Set(local int) string { return "\x21" + Number(local) }

// Forever repeats body without end.
func Forever(body string) string { return "\x03\x40" + body + "\x0c\x00\x0b" }

// If runs body if the i32 on the stack is not 0.
func If(body string) string { return "\x04\x40" + body + "\x0b" }
