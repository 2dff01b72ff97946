// Package guard rewrites a Wasm module so that the host can stop it at any point.
//
// wazero runs a guest as native code, which Go can neither preempt nor interrupt: one endless loop
// would hang the garbage collector, and with it the process. A guarded module burns fuel as it runs.
// Whenever the fuel is gone it returns to Go for a moment, and traps if a stop flag is set.
package guard

import (
	"bytes"
	"errors"
)

// Version changes whenever Rewrite gives another output for the same input, so that caches miss.
const Version = "5"

// The exports that Rewrite adds. They replace any of the same name.
const (
	// ExportStop is a mutable i32 global. Once it is not 0, the guest traps at its next refuelling.
	ExportStop = "davit.stop"
	// ExportFuel is a mutable i32 global. Setting it to 0 brings the next refuelling forward.
	ExportFuel = "davit.fuel"
	// ExportDepth is a mutable i32 global, to set to 0 before each call. After a trap it is above
	// MaxDepth if that was the cause.
	ExportDepth = "davit.depth"
	// ExportStart is a function to call first. It runs the module's start function, which would
	// otherwise run during instantiation, before the host can reach ExportStop. It has the name that
	// Extism calls without first initialising the guest.
	ExportStart = "_start"
)

// MaxDepth is how deeply calls may nest. wazero's own limit lets one runaway recursion take more than
// 100 MB of the host's heap.
const MaxDepth = 50_000

// Limits on what a module declares. wazero allocates for these outside the guest's memory.
const (
	maxTypes        = 100_000
	maxSignature    = 1000
	maxFunctions    = 1_000_000
	maxGlobals      = 100_000
	maxTables       = 100
	maxTableEntries = 1 << 20 // in all tables together, also after growth
	maxDataSegments = 100_000
	maxLocals       = 50_000
	maxModuleLocals = 10_000_000
)

// Interface is what a module needs and offers. A signature reads like "(i64, i64) -> (i32)".
type Interface struct {
	Imports []Import
	// Exports maps the names of exported functions to their signatures.
	Exports map[string]string
	// InitialMemory is the size in bytes with which the memory starts.
	InitialMemory int64
}

// Import is an imported function.
type Import struct {
	Module, Name, Signature string
}

// Inspect returns a module's interface without reading its code.
func Inspect(wasm []byte) (Interface, error) {
	m, err := declarations(wasm)
	if err != nil {
		return Interface{}, err
	}
	return m.Interface, nil
}

// Rewrite returns the guarded form of a module. No function or global moves, and of the custom
// sections only the names of functions are kept. It does not check types: the result must still be validated.
func Rewrite(wasm []byte) ([]byte, error) {
	m, err := declarations(wasm)
	if err != nil {
		return nil, err
	}
	if m.memories != 1 {
		return nil, errors.New("the module must define exactly one memory; build it for wasip1")
	}
	w := &rewriter{
		module: m, references: map[uint64]int{},
		fuel: m.globals, stop: m.globals + 1, depth: m.globals + 2, length: m.globals + 3,
		refuel: len(m.functions), enter: len(m.functions) + 1,
	}
	code, err := w.code()
	if err != nil {
		return nil, err
	}
	code = appendSized(appendSized(code, w.refuelBody()), w.enterBody())
	m.sections[secCode] = append(appendNumber(nil, len(m.functions)-len(m.Imports)+2), code...)
	m.extend(secType, 1, []byte{typeFunc, 0, 0})
	m.extend(secFunction, 2, appendNumber(appendNumber(nil, len(m.types)), len(m.types)))
	m.extend(secGlobal, 4+len(w.referenced), w.addedGlobals())
	m.sections[secTable] = m.boundedTables()
	m.sections[secData] = m.joinedData()
	m.sections[secExport] = w.allExports()
	m.sections[secStart] = nil
	return m.encode(), nil
}

// extend adds n encoded entries to the vector that is a section.
func (m *module) extend(id byte, n int, entries []byte) {
	r := reader{data: m.sections[id]}
	section := appendNumber(nil, r.count()+n)
	m.sections[id] = append(append(section, r.data[r.pos:]...), entries...)
}

func (w *rewriter) addedGlobals() []byte {
	b := bytes.Repeat([]byte{typeI32, 1, opI32Const, 0, opEnd}, 4)
	for _, function := range w.referenced {
		b = append(appendNumber(append(b, typeFuncref, 0, opRefFunc), int(function)), opEnd)
	}
	return b
}

// boundedTables gives each table a maximum: its minimum and an equal share of the entries that are left.
func (m *module) boundedTables() []byte {
	spare := uint32(maxTableEntries)
	for _, t := range m.tables {
		spare -= t.min
	}
	b := appendNumber(nil, len(m.tables))
	for _, t := range m.tables {
		b = appendNumber(append(b, t.kind, 1), int(t.min))
		b = appendNumber(b, int(min(t.max, t.min+spare/uint32(len(m.tables)))))
	}
	return b
}

func (w *rewriter) allExports() []byte {
	b := append(appendNumber(nil, len(w.exports)+4), bytes.Join(w.exports, nil)...)
	b = appendNumber(append(appendSized(b, []byte(ExportStop)), kindGlobal), w.stop)
	b = appendNumber(append(appendSized(b, []byte(ExportFuel)), kindGlobal), w.fuel)
	b = appendNumber(append(appendSized(b, []byte(ExportDepth)), kindGlobal), w.depth)
	return appendNumber(append(appendSized(b, []byte(ExportStart)), kindFunction), w.enter)
}

func (m *module) encode() []byte {
	out := []byte(header)
	for _, id := range sectionOrder {
		if content := m.sections[id]; content != nil {
			out = appendSized(append(out, id), content)
		}
	}
	if names := m.functionNames(); names != nil {
		out = appendSized(append(out, secCustom), append(appendSized(nil, []byte("name")), names...))
	}
	return out
}
