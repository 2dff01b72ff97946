package runner

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"k8s.io/utils/lru"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/api/kube"
	"github.com/davit-run/davit/host/internal/call/egress"
	"github.com/davit-run/davit/host/internal/call/policy"
	"github.com/davit-run/davit/host/internal/load/manifest"
	"github.com/davit-run/davit/host/internal/observe/telemetry"
	"github.com/davit-run/davit/host/internal/reconcile/queue"
	"github.com/davit-run/davit/host/internal/reconcile/watch"
	"github.com/davit-run/davit/host/internal/wasm/engine"
)

// version is an initialised Version. It is the Sink of its own Table.
type version struct {
	declaration
	digest   string
	spec     manifest.Spec
	guest    engine.Guest
	redactor *telemetry.Redactor
	http     *egress.Client
	table    *watch.Table
	// watches has one entry for each of declaration.specs.
	watches []*watch.Watch
	// fields caches parsed lists of paths.
	fields *lru.Cache

	// origins are those that the newest manifest allows.
	origins atomic.Pointer[[]string]
	// run is where events go. It is nil on a standby, and before and after the version is current.
	run        atomic.Pointer[run]
	changed    chan struct{}
	reconciles sync.WaitGroup
}

func newVersion(ctx context.Context, p *plugin, in Version) (_ *version, err error) {
	v := &version{
		digest: in.Digest, spec: in.Spec, guest: in.Guest, redactor: telemetry.NewRedactor(in.Config, in.Secrets),
		fields: lru.New(256), changed: make(chan struct{}, 1),
	}
	defer func() {
		if err != nil {
			v.close()
		}
	}()
	if v.http, err = egress.New(in.Spec.HTTP.Allow, in.Spec.HTTP.CABundle); err != nil {
		return nil, err
	}
	if v.declaration, err = declare(ctx, in, p.log, v.redactor); err != nil {
		return nil, err
	}
	v.table = p.runner.hub.NewTable(p.name, watch.Rights{}, p.runner.opts.MaxStores, v)
	v.restrict(in.Spec)
	for _, spec := range v.specs {
		w, err := v.table.Open(spec, nil)
		if err != nil {
			return nil, err
		}
		v.watches = append(v.watches, w)
	}
	return v, nil
}

func (v *version) restrict(newest manifest.Spec) {
	var origins []string
	for _, allowed := range newest.HTTP.Allow {
		if origin, err := egress.Origin(allowed); err == nil {
			origins = append(origins, origin)
		}
	}
	v.origins.Store(&origins)
	rights := watch.Rights{Policy: policy.New(v.spec).And(newest)}
	if sa := newest.ServiceAccount; sa != nil {
		rights.As = kube.Account(sa.Namespace + ":" + sa.Name)
	}
	v.table.SetRights(rights)
}

func (v *version) close() {
	for _, w := range v.watches {
		w.Close()
	}
	if v.http != nil {
		v.http.Close()
	}
	v.guest.Close()
}

// warm reports whether every required watch is synced.
func (v *version) warm() bool {
	return !slices.ContainsFunc(v.watches, func(w *watch.Watch) bool { return !w.Optional && w.Progress().State != abi.StateSynced })
}

func (v *version) waitWarm(ctx context.Context) error {
	for !v.warm() {
		select {
		case <-v.changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

func (v *version) Listening() bool { return v.run.Load() != nil }

func (v *version) Wake(id queue.ID, cause abi.Cause, end *queue.End) {
	if r := v.run.Load(); r != nil {
		r.queue.Add(id, cause, end)
	}
}

func (v *version) Skipped(controller string) { v.controllers[controller].metrics.Echoes.Inc() }

func (v *version) ReadLive(controller string) { v.controllers[controller].metrics.LiveReads.Inc() }

func (v *version) Changed() {
	select {
	case v.changed <- struct{}{}:
	default:
	}
	if r := v.run.Load(); r != nil {
		r.askReview()
	}
}
