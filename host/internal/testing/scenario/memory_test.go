package scenario

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host"
	"github.com/davit-run/davit/host/internal/testing/hosttest"
)

func TestAStoreThatOutgrowsTheBudgetWaitsAloneUntilItHasShrunk(t *testing.T) {
	e, h := fresh(t, func(c *host.Config) { c.MemoryBudget, c.WatchTimeout = "160Mi", 3*time.Second })
	create := func(first, end int) {
		for i := first; i < end; i++ {
			e.Apply(e.ConfigMap(fmt.Sprint("large", i)), `{"metadata":{"labels":{"large":""}},"data":{"text":"`+strings.Repeat("x", 1e6)+`"}}`)
		}
	}
	create(0, 2)
	small := h.Load(watching("small", configMaps(abi.Watch{ObjectName: "small"})))
	greedy := h.Load(watching("greedy", configMaps(abi.Watch{LabelSelector: "large"})))
	greedy.Await("large1")
	if stores := h.Metric("davit_memory_bytes", `plugin="greedy"`, `use="stores"`); stores < 2e6 || stores > 3e6 {
		t.Errorf("two objects of 1 MB count as %.0f bytes", stores)
	}

	for n := 2; greedy.Watch("w0").State != abi.StateWaiting; n++ {
		if n > 80 {
			t.Fatalf("the store is not refused: %+v", h.Status().Memory)
		}
		create(n, n+1)
	}
	awaitState(greedy, "w0", abi.StateWaiting, abi.CodeLimitExceeded)
	contains(t, "the reason", greedy.Watch("w0").Message, "of configmaps needs ", "raise --memory-budget to at least 1")
	e.Apply(e.ConfigMap("small"), `{"data":{"after":"yes"}}`)
	small.Await("small", shows("data.after", "yes"))
	small.Do(e.ConfigMap("small"), func(p *hosttest.Pass) {
		reply := p.Call(abi.Call{List: &abi.List{APIVersion: "v1", Kind: "ConfigMap", Namespace: e.NS, Live: true}})
		equal(t, "a live list of them", reply.Code(), abi.CodeLimitExceeded)
		contains(t, "its error", reply.Text, "raise --memory-budget")
	})
	if m := h.Status().Memory; m.Used > m.Capacity {
		t.Errorf("over the capacity: %+v", m)
	}

	for i := range 10 {
		e.Delete(e.ConfigMap(fmt.Sprint("large", i)))
	}
	create(100, 101)
	greedy.Await("large100")
	greedy.Await("large0", func(r abi.Request) bool { return r.End != nil })

	greedy.Remove()
	hosttest.Eventually(t, "its memory is free", func() bool { return h.Status().Memory.Plugins["greedy"].Bytes == nil })
}
