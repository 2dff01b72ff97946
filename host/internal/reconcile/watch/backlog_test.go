package watch

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/api/object"
	"github.com/davit-run/davit/host/internal/cache/store"
)

func TestAGuestThatLagsHearsOfEachObjectInOrderAndToItsEnd(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		var b backlog
		stored, heard := map[string]*object.Object{}, map[string]*object.Object{}
		hear := func() bool {
			batch := b.take(time.Time{})
			for _, e := range batch {
				uid := e.object().UID
				if e.folded && e.New != heard[uid] || !e.folded && e.Old != heard[uid] {
					t.Fatalf("seed %d: an event of %s does not start where the last one ended", seed, uid)
				}
				heard[uid] = e.New
			}
			return len(batch) > 0
		}
		uids := []string{"a", "b", "c"}
		for step := range 300 {
			i := random.IntN(len(uids))
			uid := uids[i]
			change := store.Change{Old: stored[uid], New: thing("o", uid, "")}
			if change.Old != nil && random.IntN(40) == 0 {
				change.New, uids[i] = nil, fmt.Sprint(uid, step)
			}
			stored[uid] = change.New
			b.add(&event{Change: change})
			if waiting := len(b.byUID[uid]); waiting > maxUnmapped+2 {
				t.Fatalf("seed %d: %d events of one object wait", seed, waiting)
			}
			if random.IntN(50) == 0 {
				hear()
			}
		}
		for hear() {
		}
		for uid, o := range stored {
			if heard[uid] != o || b.busy() {
				t.Fatalf("seed %d: the guest did not hear the last of %s", seed, uid)
			}
		}
	}
}

func TestAFailedEventWaitsAloneAndOutlivesASwap(t *testing.T) {
	var b backlog
	now := time.Now()
	bad, good := &event{Change: store.Change{Old: thing("bad", "1", "")}}, &event{Change: store.Change{New: thing("good", "2", "")}}
	b.fail(bad, now)
	b.add(good)
	b.add(&event{Change: good.Change, replay: abi.CauseStart})
	if taken := len(b.take(now)) + len(b.take(now)) + len(b.take(now)); taken != 2 || b.busy() {
		t.Errorf("before the backoff had passed, %d events were taken", taken)
	}
	if batch := b.take(b.nextDue()); len(batch) != 1 || batch[0] != bad {
		t.Errorf("after the backoff, got %v", batch)
	}
	if left := b.drain(); len(left) != 1 || left[0].Old != bad.Old {
		t.Errorf("the next version gets %v", left)
	}
}
