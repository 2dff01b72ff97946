package watch

import (
	"context"
	"slices"
	"sync"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/api/kube"
	"github.com/davit-run/davit/host/internal/api/object"
	"github.com/davit-run/davit/host/internal/call/policy"
	"github.com/davit-run/davit/host/internal/reconcile/queue"
)

// Watch is one distinct watch of a Table. It is safe for concurrent use.
type Watch struct {
	*Spec
	table   *Table
	readers *readers
	holders int // guarded by the Table's lock
	stop    context.CancelFunc

	mu sync.Mutex
	// resource is the watched kind and target that of the keys. Both are set once they have been found.
	resource, target *kube.Resource
	bound            *binding
	// legacy holds the objects of stores that the watch replaces, until its own have listed.
	legacy []*object.Object
	// problem is why the watch is not bound, if that is known.
	problem *abi.Error
	epoch   int
	closed  bool
}

// wakeKind is the kind of the keys, if their namespace depends on its scope.
func (s *Spec) wakeKind() object.Type {
	return object.Type{APIVersion: s.Wake.APIVersion, Kind: s.Wake.Kind}
}

// find binds the watch if its kinds are known, and otherwise looks for them until they are served.
func (w *Watch) find() {
	client := w.table.hub.Client
	ctx, stop := context.WithCancel(w.table.hub.ctx)
	w.stop = stop
	if res, target := client.Known(w.kind()), client.Known(w.wakeKind()); res != nil && (target != nil || w.Wake.Kind == "") {
		w.found(res, target, nil)
		return
	}
	w.table.hub.running.Go(func() {
		for backoff := (retry{}); ; {
			var target *kube.Resource
			res, err := client.Resolve(ctx, w.kind(), "")
			if err == nil && w.Wake.Kind != "" {
				target, err = client.Resolve(ctx, w.wakeKind(), "")
			}
			w.found(res, target, err)
			if err == nil || !backoff.wait(ctx) {
				return
			}
		}
	})
}

func (w *Watch) found(res, target *kube.Resource, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err != nil {
		w.problem = kube.AsError(err)
	} else {
		w.resource, w.target = res, target
		w.authorise()
	}
	w.table.sink.Changed()
}

// authorise attaches or detaches the stores, as the Table's rights now say. The caller holds w.mu.
func (w *Watch) authorise() {
	if w.resource == nil || w.closed {
		return
	}
	rights := w.table.rights.Load()
	if err := w.Check(rights.Policy, w.resource); err != nil {
		w.problem = kube.AsError(err)
		w.release()
		return
	}
	if w.problem = nil; w.bound != nil && w.bound.as == rights.As && w.bound.resource == w.resource {
		return
	}
	if old := w.bound; old != nil {
		w.legacy = append(w.legacy, old.objects(nil)...)
		old.detach()
	}
	w.bound = &binding{table: w.table, spec: w.Spec, as: rights.As, resource: w.resource, target: w.target, readers: w.readers}
	w.bound.attach()
	w.epoch++
}

func (w *Watch) release() {
	w.bound.detach()
	w.bound, w.legacy = nil, nil
}

// Succeed takes over from a watch that is about to fall silent. If that one has other stores, it may not have
// heard of a deletion that is already behind this one's, so Replay will report what they held and these lack.
// When it returns, each event that the old watch is still to hear is one that this one hears or makes up for.
func (w *Watch) Succeed(old *Watch) {
	if old == w || old.Controller != w.Controller || old.kind() != w.kind() {
		return
	}
	old.mu.Lock()
	objects, from := slices.Clone(old.legacy), old.bound
	old.mu.Unlock()
	w.mu.Lock()
	defer w.mu.Unlock()
	if from != nil {
		objects = append(objects, from.objects(w.bound)...)
	}
	if w.Wake.Mode != abi.WakeNone {
		w.legacy = append(w.legacy, objects...)
	}
}

// follow moves the watch to a kind's new resource, after its CRD came back with another plural or scope.
// The caller holds w.mu.
func (w *Watch) follow() {
	if now := w.table.hub.Client.Known(w.kind()); now != nil && w.resource != nil && !now.Same(w.resource) {
		w.resource = now
		w.authorise()
	}
}

// Check refuses a watch that does not fit its resource, or that a policy does not allow.
func (s *Spec) Check(p *policy.Policy, res *kube.Resource) error {
	if !res.Namespaced && len(s.Namespaces) > 0 {
		return kube.Errorf(abi.CodeInvalid, "watch %.80q: %s is cluster-scoped, so leave out namespaces", s.Name, s.Kind)
	}
	for _, f := range s.filters() {
		for _, verb := range [...]string{"list", "watch"} {
			if err := p.Allow(policy.Access{Verb: verb, Group: res.Group, Resource: res.Plural, Namespace: f.Namespace, Name: f.Name}); err != nil {
				return err
			}
		}
	}
	return nil
}

// Progress is how far a watch has come.
type Progress struct {
	abi.WatchState
	// Current says that it is synced, and that its stores have answered Hub.Refresh.
	Current bool
	// Epoch rises each time the watch joins its stores, and so has objects to replay.
	Epoch int
}

// Progress returns the watch's state.
func (w *Watch) Progress() Progress {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.follow()
	p := Progress{Epoch: w.epoch}
	switch {
	case w.problem != nil:
		p.WatchState = abi.WatchState{State: abi.StateWaiting, Reason: w.problem.Code, Message: w.problem.Message}
	case w.bound == nil:
		p.State = abi.StateSyncing
	default:
		p.WatchState, p.Current = w.bound.state()
	}
	return p
}

func (w *Watch) binding() *binding {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.bound
}

// Replay wakes every key that the watch covers. For abi.CauseStart the watch must be Current.
func (w *Watch) Replay(why abi.CauseType) {
	w.mu.Lock()
	b, legacy := w.bound, w.legacy
	if why == abi.CauseStart {
		w.legacy = nil
	}
	w.mu.Unlock()
	if b == nil {
		return
	}
	b.mourn(legacy)
	for _, key := range b.keys() {
		w.table.sink.Wake(queue.ID{Controller: w.Controller, Key: key}, abi.Cause{Type: why}, nil)
	}
}

// Reaches reports whether the watch could wake a key of its controller without help from a read.
func (s *Spec) Reaches(key abi.Key) bool {
	switch s.Wake.Mode {
	case abi.WakeReaders, abi.WakeNone:
		return false
	case abi.WakeKey:
		return key == *s.Wake.Key
	}
	return s.target() == object.Type{APIVersion: key.APIVersion, Kind: key.Kind} &&
		(s.Wake.Mode != abi.WakeSelf || s.holds(object.Name{Namespace: key.Namespace, Name: key.Name}))
}

// covers is Reaches, but for an object that lies outside a selector and has no end to report.
func (w *Watch) covers(key abi.Key, ended bool) bool {
	if !w.Reaches(key) {
		return false
	}
	if w.Wake.Mode != abi.WakeSelf || !w.filter.Selective() || ended {
		return true
	}
	b := w.binding()
	return b == nil || b.mayHold(object.Name{Namespace: key.Namespace, Name: key.Name})
}
