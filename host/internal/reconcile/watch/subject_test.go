package watch

import (
	"testing"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/reconcile/queue"
)

func TestARequestSaysOnlyWhatWasFound(t *testing.T) {
	last, same, successor := thing("a", "1", ""), thing("a", "1", ""), thing("a", "2", "")
	deleted, missed, selective := &queue.End{Object: last}, &queue.End{Object: last, Missed: true}, &queue.End{Object: last, Selective: true}
	for name, c := range map[string]struct {
		finding
		end  *queue.End
		want Subject
	}{
		"present":                    {finding{place: inScope, object: same}, nil, Subject{Object: same}},
		"made again":                 {finding{place: inScope, object: successor}, deleted, Subject{Object: successor, End: abi.EndDeleted, Last: last}},
		"back in the selector":       {finding{place: inScope, object: same}, selective, Subject{Object: same, End: abi.EndLeft, Last: last}},
		"absent":                     {finding{place: absent}, nil, Subject{}},
		"deleted":                    {finding{place: absent}, selective, Subject{End: abi.EndDeleted, Last: last}},
		"deleted in a gap":           {finding{place: absent}, missed, Subject{End: abi.EndDeleted, Last: last, Stale: true}},
		"left":                       {finding{place: outside, object: same}, selective, Subject{End: abi.EndLeft, Last: same}},
		"woken after it left":        {finding{place: outside, object: same}, nil, Subject{End: abi.EndLeft, Last: same}},
		"made again outside":         {finding{place: outside, object: successor}, selective, Subject{End: abi.EndDeleted, Last: last}},
		"left, and private":          {finding{place: outside, object: same, private: true}, selective, Subject{End: abi.EndLeft, Last: last, Stale: true}},
		"never seen, and private":    {finding{place: outside, object: same, private: true}, nil, Subject{End: abi.EndUnknown}},
		"hidden":                     {finding{place: hidden}, nil, Subject{End: abi.EndUnknown}},
		"hidden after a selector":    {finding{place: hidden}, selective, Subject{End: abi.EndUnknown, Last: last, Stale: true}},
		"hidden after a plain watch": {finding{place: hidden}, deleted, Subject{End: abi.EndDeleted, Last: last}},
	} {
		if got := c.subject(c.end); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}
