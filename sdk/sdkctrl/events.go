package sdkctrl

import (
	"encoding/json"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/sdk/internal/rawjson"
)

// mapAll serves davit_map. A panic is a fault, which the host pins on one object.
func (in *instance) mapAll(input []byte) []byte {
	var w *watch
	var changes, objects []byte
	for c := rawjson.Members(input); c.Next(); {
		switch string(c.Key()) {
		case "watch":
			w = in.watches[rawjson.String(c.Value)]
		case "changes":
			changes = c.Value
		case "objects":
			objects = c.Value
		}
	}
	var response abi.MapResponse
	add := func(result abi.Mapped, err error) {
		if err != nil {
			result = abi.Mapped{Error: err.Error()}
		}
		response.Results = append(response.Results, result)
	}
	for c := rawjson.Items(objects); w != nil && c.Next(); {
		add(w.informer.index(c.Value))
	}
	for c := rawjson.Items(changes); w != nil && c.Next(); {
		add(w.handle(c.Value))
	}
	output, _ := json.Marshal(&response) // it holds nothing that can fail
	return output
}

// handle gives an abi.Change to the library's handler. A deletion comes as the object itself, never as a
// tombstone, so that predicates treat one that the watch missed like any other.
func (w *watch) handle(change []byte) (result abi.Mapped, err error) {
	var old, now client.Object
	initial := false
	for c := rawjson.Members(change); err == nil && c.Next(); {
		switch string(c.Key()) {
		case "initial":
			initial = string(c.Value) == "true"
		case "old":
			old, err = w.informer.decode(c.Value)
		case "new":
			now, err = w.informer.decode(c.Value)
		}
	}
	w.queue.woken = nil
	switch {
	case err != nil:
	case old == nil:
		w.handler.OnAdd(now, initial)
	case now == nil:
		w.handler.OnDelete(old)
	default:
		w.handler.OnUpdate(old, now)
	}
	return abi.Mapped{Wake: w.queue.woken}, err
}

// collector is the queue that handlers add to. The real one is the host's, which has its own priorities.
type collector struct {
	controller *controller
	woken      []abi.Wakeup
}

var _ priorityqueue.PriorityQueue[reconcile.Request] = (*collector)(nil)

func (q *collector) AddAfter(r reconcile.Request, after time.Duration) {
	q.woken = append(q.woken, abi.Wakeup{Key: q.controller.key(r), AfterMillis: millis(after)})
}

func (q *collector) AddWithOpts(opts priorityqueue.AddOpts, requests ...reconcile.Request) {
	for _, r := range requests {
		after := opts.After
		if opts.RateLimited {
			if limited := q.controller.limiter.When(r); after == 0 || limited < after {
				after = limited
			}
		}
		q.AddAfter(r, after)
	}
}

func (q *collector) Add(r reconcile.Request)             { q.AddAfter(r, 0) }
func (q *collector) AddRateLimited(r reconcile.Request)  { q.AddAfter(r, q.controller.limiter.When(r)) }
func (q *collector) Forget(r reconcile.Request)          { q.controller.limiter.Forget(r) }
func (q *collector) NumRequeues(r reconcile.Request) int { return q.controller.limiter.NumRequeues(r) }
func (q *collector) Len() int                            { return len(q.woken) }

// The rest is for workers, which a handler is not.

func (*collector) Get() (_ reconcile.Request, shutdown bool) { return reconcile.Request{}, true }

func (*collector) GetWithPriority() (_ reconcile.Request, priority int, shutdown bool) {
	return reconcile.Request{}, 0, true
}

func (*collector) Done(reconcile.Request) {}
func (*collector) ShutDown()              {}
func (*collector) ShutDownWithDrain()     {}
func (*collector) ShuttingDown() bool     { return false }
