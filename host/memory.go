package host

import (
	"os"
	"sync/atomic"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/davit-run/davit/host/internal/memory"
	"github.com/davit-run/davit/host/internal/wasm/compiler"
)

var ownsProcess atomic.Bool

// OwnProcess declares that the program is there to run one host, as the davit command is. Call it first
// in main. The host then compiles modules by running the program again, as a child process in which
// OwnProcess never returns, and it sets Go's memory limit from its budget unless GOMEMLIMIT is set.
//
// Without it the host compiles in process, with no limit of time, and the budget leaves out Go's garbage.
func OwnProcess() {
	compiler.Serve()
	ownsProcess.Store(true)
}

// memoryBudget returns MemoryBudget in bytes, or 0 for none.
func (c Config) memoryBudget() (bytes int64, valid bool) {
	const most = 1 << 50 // more than any machine has
	switch c.MemoryBudget {
	case "none":
		return 0, true
	case "":
		limit, err := memlimit.FromCgroup()
		if err != nil || limit == 0 || limit > most {
			return 0, true
		}
		return max(int64(limit), memory.MinBudget), true
	}
	quantity, err := resource.ParseQuantity(c.MemoryBudget)
	if err != nil || quantity.CmpInt64(memory.MinBudget) < 0 {
		return 0, false
	}
	if quantity.CmpInt64(most) > 0 {
		return 0, true
	}
	return quantity.Value(), true
}

func newAccount(c Config) *memory.Account {
	budget, _ := c.memoryBudget() // it has been validated
	if budget > 0 && ownsProcess.Load() && os.Getenv("GOMEMLIMIT") == "" {
		return memory.New(budget, memory.LimitHeap(budget))
	}
	return memory.New(budget, nil)
}
