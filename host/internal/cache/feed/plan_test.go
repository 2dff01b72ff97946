package feed

import (
	"testing"
	"time"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/api/kube"
)

var expired = &abi.Error{Code: abi.CodeExpired, Status: 410}

func TestWhatFollowsAStep(t *testing.T) {
	for name, c := range map[string]struct {
		outcome
		lasted       time.Duration
		next         step
		waits, fails bool
	}{
		"a list":                  {outcome{next: stepWatch}, 0, stepWatch, false, false},
		"a watch that timed out":  {outcome{next: stepProbe, watched: true}, time.Minute, stepProbe, false, false},
		"a watch that was cut":    {outcome{next: stepProbe, watched: true}, 0, stepProbe, true, false},
		"a watch that expired":    {outcome{next: stepProbe, watched: true, err: expired}, time.Minute, stepStream, false, false},
		"versions that went back": {outcome{next: stepList, watched: true}, 0, stepList, false, false},
		"an unreadable event":     {outcome{next: stepList, watched: true, err: kube.Errorf(abi.CodeUnavailable, "")}, time.Minute, stepList, true, true},
		"a list that expired":     {outcome{next: stepList, err: expired}, time.Minute, stepStream, true, true},
		"a kind that went":        {outcome{next: stepProbe, err: kube.Errorf(abi.CodeKindNotServed, "")}, 0, stepStream, true, true},
		"a refusal":               {outcome{next: stepProbe, err: kube.Errorf(abi.CodeForbidden, "")}, 0, stepProbe, true, true},
	} {
		next, wait, failure := new(plan).after(c.outcome, c.lasted)
		if next != c.next || (wait > 0) != c.waits || (failure != nil) != c.fails {
			t.Errorf("after %s: step %d in %v, with %v", name, next, wait, failure)
		}
	}
}

func TestWatchesThatKeepEndingAtOnceAreAFailure(t *testing.T) {
	for _, err := range []error{nil, expired} {
		var p plan
		for i := 1; i <= maxFruitless; i++ {
			_, _, _ = p.after(outcome{next: stepWatch}, 0)
			if _, _, failure := p.after(outcome{next: stepProbe, watched: true, err: err}, 0); (failure != nil) != (i == maxFruitless) {
				t.Errorf("watch %d, which ended with %v: %v", i, err, failure)
			}
		}
		if _, _, failure := p.after(outcome{next: stepProbe, watched: true, events: 1}, 0); failure != nil || p.suspicious() {
			t.Errorf("after an event: %v", failure)
		}
	}
}
