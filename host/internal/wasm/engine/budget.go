package engine

import (
	"errors"
	"slices"
	"time"

	"github.com/davit-run/davit/host/internal/memory"
)

// stackCopies is how many times its size a deep call stack is charged. Its growth is seen only
// afterwards, so it always has room to be copied into one of twice the size.
const stackCopies = 3

// newInstance returns an empty instance.
func (m *Module) newInstance() *instance {
	in := &instance{module: m}
	in.linear = m.engine.memory.NewBlock(memory.BlockOptions{Owner: m.name, Use: memory.Instances, Outside: true, Drop: in.drop})
	in.stack = m.engine.memory.NewBlock(memory.BlockOptions{Owner: m.name, Use: memory.Stacks, Drop: in.drop})
	return in
}

// wants lists the blocks of a call on the instance, with the sizes that the code is to have at least.
func (in *instance) wants(native, decoded int64) []memory.Want {
	m := in.module
	return []memory.Want{{Block: in.linear, Size: m.initialMemory}, {Block: in.stack}, {Block: m.native, Size: native}, {Block: m.decoded, Size: decoded}}
}

// claim describes a call that has code bytes of code, and scratch bytes more until its instance starts.
func (m *Module) claim(code, scratch int64) memory.Claim {
	least := code + m.initialMemory + scratch
	c := memory.Claim{Owner: m.name, Most: max(least, code+m.limits.Memory)}
	if m.tried.Load() {
		m.mu.Lock()
		defer m.mu.Unlock()
		c.Usual = max(least, code+m.largest)
	}
	return c
}

// drop gives the instance's memory back. A call that has taken it, and still waits for its turn, finds it empty.
func (in *instance) drop() {
	m := in.module
	m.mu.Lock()
	defer m.mu.Unlock()
	in.empty()
	m.closeEmpty()
}

// dropCode gives all of the module's memory back.
func (m *Module) dropCode() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for in := range m.live {
		in.empty()
	}
	m.closeEmpty()
	m.unload()
}

// closeEmpty takes the empty instances out of the pool. The caller holds m.mu.
func (m *Module) closeEmpty() {
	m.idle = slices.DeleteFunc(m.idle, func(in *instance) bool {
		if in.wasm == nil {
			in.close()
		}
		return in.wasm == nil
	})
}

func (in *instance) growLinear(sum int64) bool { return in.grow(in.linear, &in.linearBytes, sum) }

func (in *instance) growStack(size int64) bool {
	return in.grow(in.stack, &in.stackBytes, stackCopies*size)
}

// grow raises one of the instance's two sizes, within its limit and the budget. The wait for memory is
// not the guest's doing, so the deadline moves by as much.
func (in *instance) grow(block *memory.Block, bytes *int64, size int64) bool {
	growth := size - *bytes
	if growth <= 0 {
		return true
	}
	m, total := in.module, in.linearBytes+in.stackBytes+growth
	if total > m.limits.Memory {
		return false
	}
	m.mu.Lock()
	m.largest = max(m.largest, total)
	m.mu.Unlock()
	in.abortIfEnded()
	deadline, _ := in.ctx.Deadline()
	left := time.Until(deadline)
	in.disarm()
	stopped := in.broken // the deadline passed just now
	leaveHost := in.enterHost(true)
	err := in.job.Grow(in.caller, block, size)
	leaveHost()
	if stopped {
		left = 0
	}
	in.arm(left)
	if errors.As(err, new(*memory.TooLargeError)) {
		in.refusal = err
	}
	if err != nil {
		return false
	}
	*bytes = size
	m.memory.Add(growth)
	return true
}
