package runner

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/api/kube"
	"github.com/davit-run/davit/host/internal/api/object"
	"github.com/davit-run/davit/host/internal/reconcile/queue"
	"github.com/davit-run/davit/host/internal/reconcile/watch"
)

const (
	// maxQueued is the number of keys from which enqueue adds no new one.
	maxQueued = 100_000
	// discoveryWait is how long a new watch waits to learn its resource, so that a refusal can be its answer.
	discoveryWait = 250 * time.Millisecond
)

// call serves davit_call.
func (p *pass) call(ctx context.Context, message []byte) []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	c, err := decodeCall(message)
	var reply []byte
	if err == nil {
		reply, err = p.dispatch(ctx, c)
	}
	if err != nil || reply == nil {
		return encodeReply(abi.Reply{}, err)
	}
	return reply
}

func (p *pass) dispatch(ctx context.Context, c *abi.Call) ([]byte, error) {
	switch {
	case c.Get != nil:
		return p.get(ctx, c.Get)
	case c.List != nil:
		return p.list(ctx, c.List)
	case c.Create != nil:
		return p.write(ctx, "create", c.Create)
	case c.Update != nil:
		return p.write(ctx, "update", c.Update)
	case c.Patch != nil:
		return p.write(ctx, "patch", c.Patch)
	case c.Apply != nil:
		return p.write(ctx, "apply", c.Apply)
	case c.Delete != nil:
		return p.write(ctx, "delete", c.Delete)
	case c.Watch != nil:
		return p.watch(ctx, *c.Watch)
	case c.HTTP != nil:
		return p.http(ctx, c.HTTP)
	case c.Unwatch != nil:
		p.run.unregister(p.reader.ID, c.Unwatch.Name)
		return nil, nil
	case c.Enqueue != nil:
		return nil, p.enqueue(c.Enqueue)
	case c.Event != nil:
		return nil, p.event(ctx, c.Event)
	case c.Metric != nil:
		return nil, p.metric(c.Metric)
	}
	return nil, p.run.plugin.log.Write(ctx, p.version.redactor, c.Log, p.attrs()...)
}

func (p *pass) watch(ctx context.Context, w abi.Watch) ([]byte, error) {
	w.Controller, w.Optional = cmp.Or(w.Controller, p.reader.ID.Controller), false
	spec, err := p.version.declaration.spec(w)
	if err != nil {
		return nil, err
	}
	client, kind := p.run.plugin.runner.client, object.Type{APIVersion: w.APIVersion, Kind: w.Kind}
	res := client.Known(kind)
	if res == nil && !p.version.table.Has(spec) {
		ctx, cancel := context.WithTimeout(ctx, discoveryWait)
		defer cancel()
		res, _ = client.Resolve(ctx, kind, "") // the watch goes on looking, and its state tells the error
	}
	if res != nil {
		if err := spec.Check(p.version.table.Rights().Policy, res); err != nil {
			return nil, err
		}
	}
	state, added, err := p.run.register(p.reader.ID, p.reader.Pass, spec)
	if added && spec.Wake.Mode == abi.WakeReaders && p.unrecorded[w.Kind] {
		p.run.queue.Add(p.reader.ID, abi.Cause{Type: abi.CauseWatch, Watch: w.Name}, nil)
	}
	return encodeReply(abi.Reply{Watch: &state}, nil), err
}

func (p *pass) enqueue(e *abi.Enqueue) error {
	id := queue.ID{Controller: cmp.Or(e.Controller, p.reader.ID.Controller), Key: e.Key}
	if p.version.controllers[id.Controller] == nil {
		return kube.Errorf(abi.CodeInvalid, "enqueue: the controller %.80q is none of %v", id.Controller, p.version.names)
	}
	if err := watch.CheckKey(e.Key); err != nil {
		return err
	}
	q, cause := p.run.queue, abi.Cause{Type: abi.CauseEnqueue, Key: p.reader.ID.Key}
	switch {
	case e.AfterMillis < 0:
		return kube.Errorf(abi.CodeInvalid, "enqueue: afterMillis must not be negative")
	case q.Len() >= maxQueued && !q.Has(id):
		return kube.Errorf(abi.CodeLimitExceeded, "enqueue: the plugin already has %d keys queued or delayed", maxQueued)
	case e.AfterMillis > 0:
		q.AddAfter(id, cause, millis(e.AfterMillis))
	default:
		q.Add(id, cause, nil)
	}
	return nil
}

func (p *pass) event(ctx context.Context, e *abi.Event) error {
	e.Key = cmp.Or(e.Key, p.reader.ID.Key)
	res, name, err := p.resolve(ctx, e.Key, "")
	if err != nil {
		return err
	}
	if policy := p.version.table.Rights().Policy; !policy.AllowsAny(access("", res, name, "")) {
		return policy.Allow(access("get", res, name, ""))
	}
	if len(e.UID) > 128 {
		return kube.Errorf(abi.CodeInvalid, "the uid of an Event's object is longer than 128 bytes")
	}
	if e.UID == "" {
		o, _ := p.reader.Cached(res, name, false)
		if e.Key == p.reader.ID.Key {
			o = cmp.Or(p.subject.Object, p.subject.Last, o)
		}
		if o != nil {
			e.UID = o.UID
		}
	}
	ctx, cancel := p.requestContext(ctx)
	defer cancel()
	return p.run.plugin.events.Record(ctx, p.version.redactor, e, p.run.fence)
}

func (p *pass) metric(m *abi.Metric) error {
	for name, value := range m.Labels {
		m.Labels[name] = p.version.redactor.Clean(value, maxMessageText)
	}
	metrics := p.run.plugin.runner.metrics
	err := metrics.Custom.Record(p.run.plugin.name, m)
	if kube.Is(err, abi.CodeLimitExceeded) {
		metrics.Dropped(p.run.plugin.name, "metric")
	}
	return err
}

func (p *pass) http(ctx context.Context, request *abi.HTTP) ([]byte, error) {
	response, err := p.version.http.Do(ctx, request, func(origin string) error {
		if !slices.Contains(*p.version.origins.Load(), origin) {
			return kube.Errorf(abi.CodeDenied, "the origin %s was taken out of spec.http.allow", origin)
		}
		return p.run.fence()
	})
	if request.Method != "" && request.Method != http.MethodGet && request.Method != http.MethodHead {
		p.run.term.note(err)
	}
	return encodeReply(abi.Reply{HTTP: response}, nil), err
}

// requestContext has the deadline of a call, but outlasts a shutdown's interruption of it, so that a write
// that was sent gets its answer.
func (p *pass) requestContext(call context.Context) (context.Context, context.CancelFunc) {
	deadline, ok := call.Deadline()
	if !ok {
		deadline = time.Now().Add(p.version.spec.Limits.CallTimeout())
	}
	return context.WithDeadline(p.run.requests, deadline)
}
