package engine

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"

	"github.com/davit-run/davit/host/internal/wasm/guard"
)

// listenerFor picks the few functions that the host must see being called. Listeners are the only
// way past Extism to the modules that it instantiates.
func listenerFor(def api.FunctionDefinition) experimental.FunctionListener {
	exports := func(name string) bool { return slices.Contains(def.ExportNames(), name) }
	switch {
	case def.GoFunction() != nil:
	case exports(guard.ExportStart):
		return experimental.FunctionListenerFunc(attach)
	case slices.Equal(def.ParamTypes(), []api.ValueType{api.ValueTypeI64}) && (exports("alloc") || exports("free") || exports("length")):
		return experimental.FunctionListenerFunc(checkBlocks)
	}
	return nil
}

// attach gets hold of the guest as it is first entered.
func attach(ctx context.Context, guest api.Module, _ api.FunctionDefinition, _ []uint64, stack experimental.StackIterator) {
	in := instanceOf(ctx)
	in.depth = guest.ExportedGlobal(guard.ExportDepth).(api.MutableGlobal)
	in.guest.Store(&guest)
	if stack.Next() {
		in.code.landmark.Store(uintptr(stack.ProgramCounter()))
	}
	in.abortIfEnded() // a stop that came earlier found no flag to set
}

// The layout of the memory of Extism's kernel: a root, and then blocks, each with a header.
const (
	positionField = 9 // of the root: how many bytes the blocks take
	firstBlock    = 65
	sizeField     = 4 // of a header
	headerSize    = 12
)

var errBlocks = errors.New("it wrote outside an Extism block, and damaged the list of blocks")

// checkBlocks runs before each function of Extism's kernel that walks its list of blocks. The kernel is
// not guarded, and a guest that writes past a block can bend the list into a circle, which nothing could
// then interrupt. A walk ends as long as no step wraps around the 32-bit addresses.
func checkBlocks(_ context.Context, kernel api.Module, def api.FunctionDefinition, params []uint64, _ experimental.StackIterator) {
	if kernel.ExportedGlobal(guard.ExportStop) != nil {
		return // a guest's function of the same name
	}
	memory := kernel.Memory()
	span, _ := memory.ReadUint64Le(positionField)
	if !slices.Contains(def.ExportNames(), "alloc") {
		// These walk as far as the offset that they look for, unless it lies outside the memory.
		if span = params[0]; span > uint64(memory.Size()) {
			return
		}
	}
	for block := uint64(firstBlock); block-firstBlock < span; {
		size, inside := memory.ReadUint32Le(uint32(block) + sizeField)
		if !inside {
			return // the kernel traps here, if it gets so far
		}
		if block += headerSize + uint64(size); block > math.MaxUint32-headerSize {
			panic(errBlocks)
		}
	}
}
