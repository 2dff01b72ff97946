package memory

import (
	"context"
	"errors"
	"regexp"
	"strconv"
	"testing"
)

func TestTheBudgetThatARefusalNamesIsEnough(t *testing.T) {
	ask := func(budget int64) error {
		a := New(budget, nil)
		if err := a.NewBlock(BlockOptions{Use: Stores, Lasting: true}).Grow(t.Context(), 100<<20, 0); err != nil {
			t.Fatal(err)
		}
		_, err := a.Begin(t.Context(), Claim{Owner: "p", Most: 700 << 20}, Want{a.NewBlock(BlockOptions{Owner: "p", Use: Compiling}), 700 << 20})
		return err
	}
	err := ask(512 << 20)
	named := regexp.MustCompile(`^needs 700Mi .* room for 252Mi; .* at least (\d+)Mi$`).FindStringSubmatch(err.Error())
	if named == nil {
		t.Fatal(err)
	}
	budget, _ := strconv.ParseInt(named[1], 10, 64)
	if enough, less := ask(budget<<20), ask((budget-2)<<20); enough != nil || less == nil {
		t.Errorf("with %dMi: %v; with less: %v", budget, enough, less)
	}
}

func TestAWaitEndsWithItsContextOrWhenIdleMemoryIsDropped(t *testing.T) {
	var outside int64
	a := New(512<<20, func(n int64) { outside = n })
	dropped := false
	first := a.NewBlock(BlockOptions{Owner: "a", Use: Instances, Outside: true, Drop: func() { dropped = true }})
	job, err := a.Begin(t.Context(), Claim{Owner: "a", Most: 300 << 20}, Want{first, 300 << 20})
	if err != nil || outside != 300<<20 {
		t.Fatal(outside, err)
	}
	second := Want{a.NewBlock(BlockOptions{Owner: "b", Use: Compiling}), 200 << 20}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := a.Begin(ended, Claim{Owner: "b", Most: second.Size}, second); !errors.Is(err, context.Canceled) || dropped {
		t.Fatalf("got %v, and dropped is %v", err, dropped)
	}
	job.End()
	_, err = a.Begin(t.Context(), Claim{Owner: "b", Most: second.Size}, second)
	if u := a.Usage(); err != nil || !dropped || outside != 0 || u.Used != second.Size || u.Plugins["b"].Bytes[Compiling] != second.Size {
		t.Errorf("got %v and %+v, and dropped is %v", err, u, dropped)
	}
}
