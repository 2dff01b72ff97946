package runner

import (
	"strings"
	"testing"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/api/object"
	"github.com/davit-run/davit/host/internal/reconcile/queue"
	"github.com/davit-run/davit/host/internal/reconcile/watch"
)

// Compiled plugins rely on this to find the object's end.
func TestTheObjectEndsARequest(t *testing.T) {
	const text = `{"apiVersion":"v1","kind":"Thing","metadata":{"name":"a"},"spec":{}}`
	o, err := object.Parse(text, &object.Type{APIVersion: "v1", Kind: "Thing"}, false)
	if err != nil {
		t.Fatal(err)
	}
	work := &queue.Work{ID: queue.ID{Controller: "c", Key: o.Key()}, Causes: []abi.Cause{{Type: abi.CauseStart}}}
	for _, s := range []watch.Subject{{Object: o}, {Object: o, End: abi.EndDeleted, Last: o, Stale: true}} {
		if request := string(appendRequest(nil, work, s, object.Fields{})); !strings.HasSuffix(request, `,"object":`+text+`}`) {
			t.Errorf("the object is not last in %s", request)
		}
	}
}
