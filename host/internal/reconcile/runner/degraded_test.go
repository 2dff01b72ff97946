package runner

import (
	"math/rand/v2"
	"testing"

	"github.com/davit-run/davit/host/internal/reconcile/queue"
)

func TestAPluginIsDegradedWhenHalfOfItsKeysFail(t *testing.T) {
	for _, c := range []struct {
		health
		want bool
	}{
		{health{}, false},
		{health{sound: 99, failing: 1, failures: 1000}, false},
		{health{sound: 1, failing: 99, failures: 99}, true},
		{health{sound: 50, failing: 50, failures: 50}, true},
		{health{failing: 1, failures: minFailures - 1}, false},
		{health{failing: 1, failures: minFailures}, true},
	} {
		if got := c.degraded(); (got != "") != c.want {
			t.Errorf("%+v: %q", c.health, got)
		}
	}
}

func TestASampleCountsAnyNumberOfKeys(t *testing.T) {
	for _, n := range []int{3, maxSample, 100_000} {
		var s sample
		for _, member := range []bool{true, true, false} {
			random := rand.New(rand.NewPCG(1, 2))
			for range n {
				s.set(random.Uint64(), queue.ID{}, member)
			}
			want := n
			if !member {
				want = 0
			}
			if got := s.count(); got < want*8/10 || got > want*12/10 || n <= maxSample && got != want || len(s.hashes) > maxSample {
				t.Errorf("%d keys count as %d, in %d hashes", want, got, len(s.hashes))
			}
		}
	}
}
