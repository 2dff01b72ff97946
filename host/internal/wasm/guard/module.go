package guard

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
)

const header = "\x00asm\x01\x00\x00\x00"

// The ids of sections.
const (
	secCustom = iota
	secType
	secImport
	secFunction
	secTable
	secMemory
	secGlobal
	secExport
	secStart
	secElement
	secCode
	secData
	secDataCount
	sectionCount
)

// sectionOrder is the order in which sections must appear.
var sectionOrder = []byte{secType, secImport, secFunction, secTable, secMemory, secGlobal, secExport,
	secStart, secElement, secDataCount, secCode, secData}

var sectionNames = [sectionCount]string{"custom", "type", "import", "function", "table", "memory", "global",
	"export", "start", "element", "code", "data", "data count"}

// module is a Wasm binary, split into sections.
type module struct {
	Interface
	sections [sectionCount][]byte // nil if absent
	names    []byte               // the content of the name section

	types     []signature
	functions []int // the type of each, imports first
	globals   int
	memories  int
	tables    []table
	exports   [][]byte // the encoded entries that Rewrite keeps
	start     int      // -1 if there is no start function
}

type signature struct {
	text   string
	params int
}

type table struct {
	kind     byte
	min, max uint32
}

func split(wasm []byte) (*module, error) {
	switch {
	case len(wasm) < len(header) && strings.HasPrefix(header, string(wasm)):
		return nil, fmt.Errorf("the module is truncated: it has only %d bytes; build or copy it again", len(wasm))
	case !bytes.HasPrefix(wasm, []byte(header[:4])):
		return nil, errors.New("the module is not WebAssembly: it does not start with \\0asm; build it with `davit build`, or with GOOS=wasip1 GOARCH=wasm go build -buildmode=c-shared")
	case !bytes.HasPrefix(wasm, []byte(header)):
		return nil, errors.New("the module is a component or of an unknown WebAssembly version; build a core module for wasip1")
	}
	m := &module{start: -1, Interface: Interface{Exports: map[string]string{}}}
	r := &reader{data: wasm, pos: len(header)}
	for allowed := sectionOrder; r.left() > 0; {
		id, content := r.byte(), r.sized()
		if r.err != nil {
			return nil, fmt.Errorf("the module is truncated: it ends inside a section, after %d bytes; build or copy it again", len(wasm))
		}
		if id == secCustom {
			if custom := (reader{data: content}); string(custom.sized()) == "name" {
				m.names = content[custom.pos:]
			}
			continue
		}
		at := bytes.IndexByte(allowed, id)
		if at < 0 {
			return nil, fmt.Errorf("the module is not valid WebAssembly 2.0: section %d is unknown, repeated or out of order; build it again without newer features", id)
		}
		m.sections[id], allowed = content, allowed[at+1:]
	}
	return m, nil
}

// parse runs read over a section, if the module has it.
func (m *module) parse(id byte, read func(*reader)) error {
	if m.sections[id] == nil {
		return nil
	}
	r := &reader{data: m.sections[id]}
	read(r)
	if r.left() > 0 {
		r.failf("it has %d bytes too many", r.left())
	}
	if r.err != nil {
		return fmt.Errorf("the module's %s section cannot be loaded: %w", sectionNames[id], r.err)
	}
	return nil
}

// declarations splits a binary and reads every section but the code.
func declarations(wasm []byte) (*module, error) {
	m, err := split(wasm)
	if err != nil {
		return nil, err
	}
	readers := [sectionCount]func(*reader){
		secType: m.readTypes, secImport: m.readImports, secFunction: m.readFunctions, secTable: m.readTables,
		secMemory: m.readMemories, secGlobal: m.readGlobals, secExport: m.readExports, secStart: m.readStart,
		secElement: m.readElements, secData: m.readData,
	}
	for id, read := range readers {
		if read == nil {
			continue
		}
		if err := m.parse(byte(id), read); err != nil {
			return nil, err
		}
	}
	if m.sections[secCode] == nil && len(m.functions) > len(m.Imports) || m.sections[secData] == nil && m.expectsData() {
		return nil, fmt.Errorf("the module is truncated: its last sections are missing after %d bytes; build or copy it again", len(wasm))
	}
	return m, nil
}

func (m *module) expectsData() bool {
	r := reader{data: m.sections[secDataCount]}
	return r.u32() > 0
}

// functionNames returns the part of the name section that stack traces use, or nil if it is damaged.
func (m *module) functionNames() []byte {
	for r := (&reader{data: m.names}); r.left() > 0; {
		start := r.pos
		if id, content := r.byte(), r.sized(); id == 1 && r.err == nil {
			names := &reader{data: content}
			names.each(func() {
				names.u32()
				names.name()
			})
			if names.err == nil && names.left() == 0 {
				return m.names[start:r.pos]
			}
		}
	}
	return nil
}
