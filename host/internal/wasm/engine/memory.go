package engine

import (
	"errors"
	"sync/atomic"

	"github.com/tetratelabs/wazero/experimental"
)

var errMemory = errors.New("out of memory")

// budget allocates the two memories of an instance, Extism's and then the guest's, under one limit.
type budget struct {
	limit, used int64
	total       *atomic.Int64 // of all the module's instances
	memories    []*memory
	// exceeded says that growth was refused during this call.
	exceeded bool
}

// memory is a linear memory. Where the system allows, it lies outside the Go heap, so it never
// moves, does not raise the collector's target, and goes back to the system on release.
type memory struct {
	budget *budget
	kernel bool
	mapped []byte // the reserved addresses, or nil if data is on the heap
	data   []byte
	sized  bool
}

// Allocate implements experimental.MemoryAllocator.
func (b *budget) Allocate(_, most uint64) experimental.LinearMemory {
	m := &memory{budget: b, kernel: len(b.memories) == 0, mapped: reserve(min(most, uint64(b.limit)))}
	b.memories = append(b.memories, m)
	return m
}

// Reallocate implements experimental.LinearMemory. The initial sizes are checked by Compile.
func (m *memory) Reallocate(size uint64) []byte {
	b := m.budget
	growth := int64(size) - int64(len(m.data))
	switch {
	case m.sized && b.used+growth > b.limit:
		return m.refuse()
	case m.mapped != nil && size <= uint64(len(m.mapped)) && commit(m.mapped[len(m.data):size]):
		m.data = m.mapped[:size:size]
	case m.mapped != nil && m.sized:
		return m.refuse()
	default:
		unreserve(m.mapped)
		m.mapped, m.data = nil, append(m.data, make([]byte, growth)...)
	}
	m.sized = true
	b.used += growth
	b.total.Add(growth)
	return m.data
}

func (m *memory) refuse() []byte {
	m.budget.exceeded = true
	if m.kernel {
		// Extism would carry on with offset 0 and overwrite its own records. wazero turns this into a trap.
		panic(errMemory)
	}
	return nil
}

// Free implements experimental.LinearMemory. It does nothing, because wazero calls it when a guest
// exits, while that call may still use the memory.
func (*memory) Free() {}

// release frees the memories. No call may be running.
func (b *budget) release() {
	for _, m := range b.memories {
		unreserve(m.mapped)
	}
	b.total.Add(-b.used)
	b.memories, b.used = nil, 0
}
