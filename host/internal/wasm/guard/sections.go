package guard

import (
	"math"
	"strings"
	"unicode/utf8"
)

// The kinds of import and export.
const (
	kindFunction = 0
	kindGlobal   = 3
)

func (r *reader) name() string {
	name := r.sized()
	if !utf8.Valid(name) {
		r.failf("a name is not UTF-8")
	}
	return string(name)
}

func (r *reader) limits() (low, high uint32) {
	switch flags := r.byte(); flags {
	case 0:
		return r.u32(), math.MaxUint32
	case 1:
		return r.u32(), r.u32()
	default:
		r.unsupported("the kind of limit", flags)
		return 0, 0
	}
}

func (m *module) readTypes(r *reader) {
	list := func() (string, int) {
		var names []string
		r.each(func() {
			names = append(names, r.valueType())
			if len(names) > maxSignature {
				r.failf("a function has more than %d parameters or results", maxSignature)
			}
		})
		return "(" + strings.Join(names, ", ") + ")", len(names)
	}
	r.each(func() {
		if form := r.byte(); form != typeFunc {
			r.unsupported("the form of type", form)
		}
		params, n := list()
		results, _ := list()
		m.types = append(m.types, signature{params + " -> " + results, n})
		if len(m.types) > maxTypes {
			r.failf("it has more than %d types", maxTypes)
		}
	})
}

func (m *module) readImports(r *reader) {
	r.each(func() {
		from, name := r.name(), r.name()
		if r.byte() != kindFunction {
			r.failf("it imports %.80q from %.80q, and the host offers only functions; let the module define its own memory, tables and globals", name, from)
		}
		if t := m.readFunction(r); r.err == nil {
			m.Imports = append(m.Imports, Import{Module: from, Name: name, Signature: m.types[t].text})
		}
	})
}

func (m *module) readFunctions(r *reader) { r.each(func() { m.readFunction(r) }) }

func (m *module) readFunction(r *reader) int {
	t := r.index("type", len(m.types))
	m.functions = append(m.functions, t)
	if len(m.functions) > maxFunctions {
		r.failf("it has more than %d functions", maxFunctions)
	}
	return t
}

func (m *module) readTables(r *reader) {
	total := uint64(0)
	r.each(func() {
		start := r.pos
		r.valueType()
		if r.err != nil {
			return
		}
		t := table{kind: r.data[start]}
		t.min, t.max = r.limits()
		m.tables = append(m.tables, t)
		total += uint64(t.min)
		if total > maxTableEntries || len(m.tables) > maxTables {
			r.failf("it has more than %d tables, or more than %d entries in them", maxTables, maxTableEntries)
		}
	})
}

func (m *module) readMemories(r *reader) {
	m.memories = r.each(func() {
		pages, _ := r.limits()
		m.InitialMemory = int64(pages) << 16
	})
}

func (m *module) readGlobals(r *reader) {
	r.each(func() {
		r.valueType()
		r.byte()
		m.constant(r)
		m.globals++
		if m.globals > maxGlobals {
			r.failf("it has more than %d globals", maxGlobals)
		}
	})
}

func (m *module) readExports(r *reader) {
	r.each(func() {
		start := r.pos
		name := r.name()
		switch r.byte() {
		case kindFunction:
			if f := r.index("function", len(m.functions)); r.err == nil {
				m.Exports[name] = m.types[m.functions[f]].text
			}
		case kindGlobal:
			r.index("global", m.globals)
		default:
			r.u32()
		}
		if name != ExportStart && name != ExportFuel && name != ExportStop && name != ExportDepth && name != ExportDeeper {
			m.exports = append(m.exports, r.data[start:r.pos])
		}
	})
}

func (m *module) readStart(r *reader) { m.start = r.index("function", len(m.functions)) }

func (m *module) readElements(r *reader) {
	const passive, explicit, expressions = 1, 2, 4
	entries := 0
	r.each(func() {
		flags := r.u32()
		if flags > 7 {
			r.unsupported("the kind of segment", byte(flags))
		}
		if flags&passive == 0 {
			if flags&explicit != 0 {
				r.u32()
			}
			m.constant(r)
		}
		if flags&(passive|explicit) != 0 {
			if flags&expressions != 0 {
				r.valueType()
			} else {
				r.byte()
			}
		}
		entries += 1 + r.each(func() {
			if flags&expressions != 0 {
				m.constant(r)
			} else {
				r.index("function", len(m.functions))
			}
		})
		if entries > maxTableEntries {
			r.failf("it has more than %d entries", maxTableEntries)
		}
	})
}

func (m *module) readData(r *reader) {
	segments := r.each(func() {
		switch flags := r.u32(); flags {
		case 0:
			m.constant(r)
		case 1:
		case 2:
			r.u32()
			m.constant(r)
		default:
			r.unsupported("the kind of segment", byte(flags))
		}
		r.sized()
	})
	if segments > maxDataSegments {
		r.failf("it has more than %d segments", maxDataSegments)
	}
}
