package runner

import (
	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/api/fieldpath"
	"github.com/davit-run/davit/host/internal/api/kube"
	"github.com/davit-run/davit/host/internal/api/object"
	"github.com/davit-run/davit/host/internal/reconcile/queue"
	"github.com/davit-run/davit/host/internal/reconcile/watch"
)

// Limits on the watches that reconciles register. Equal ones share their stores and their work.
const (
	maxHoldsOfKey = 1000
	maxHolds      = 100_000
)

// tracking is what a run knows of a watch.
type tracking struct {
	// declared says that davit_init asked for it.
	declared bool
	holds    map[*hold]struct{}
	// replayed is the Epoch of the watch whose objects have been queued.
	replayed int
}

// hold is one key's registration of a watch.
type hold struct {
	owner queue.ID
	name  string
	watch *watch.Watch
	// pass is the last reconcile that registered it, and told the state that the key last learnt.
	pass uint64
	told abi.WatchState
}

// register adds a watch to a key, or renews or replaces the one of that name.
func (r *run) register(owner queue.ID, pass uint64, spec *watch.Spec) (state abi.WatchState, added bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	old := r.held[owner][spec.Name]
	h := old
	if old == nil || !old.watch.Same(spec) {
		if old == nil && (len(r.held[owner]) >= maxHoldsOfKey || r.holds >= maxHolds) {
			return state, false, kube.Errorf(abi.CodeLimitExceeded, "a key may register %d watches, and a plugin %d", maxHoldsOfKey, maxHolds)
		}
		var instead *watch.Watch
		if old != nil {
			instead = old.watch
		}
		h = &hold{owner: owner, name: spec.Name}
		if err := r.open(h, spec, instead); err != nil {
			return state, false, err
		}
		if r.held[owner] == nil {
			r.held[owner] = map[string]*hold{}
		}
		if r.held[owner][spec.Name] = h; old != nil {
			h.watch.Succeed(old.watch)
			r.close(old)
		}
		r.askReview()
	}
	h.pass, h.told = pass, h.watch.Progress().WatchState
	return h.told, h != old, nil
}

func (r *run) open(h *hold, spec *watch.Spec, instead *watch.Watch) error {
	if r.version.controllers[spec.Controller] == nil || r.version.controllers[h.owner.Controller] == nil {
		return kube.Errorf(abi.CodeInvalid, "watch %.80q: the plugin's new version lacks its controller", h.name)
	}
	w, err := r.version.table.Open(spec, instead)
	if err != nil {
		return err
	}
	t := r.tracked[w]
	if t == nil {
		t = &tracking{}
		r.tracked[w] = t
	}
	if t.holds == nil {
		t.holds = map[*hold]struct{}{}
	}
	// A late joiner gets the existing objects.
	h.watch, t.holds[h], t.replayed = w, struct{}{}, 0
	r.holds++
	return nil
}

func (r *run) close(h *hold) {
	r.holds--
	delete(r.tracked[h.watch].holds, h)
	if h.watch.Close() {
		delete(r.tracked, h.watch)
		r.prune(h.watch.Spec)
	}
}

// release ends the watches of a key that end selects.
func (r *run) release(owner queue.ID, end func(*hold) bool) {
	for name, h := range r.held[owner] {
		if end(h) {
			delete(r.held[owner], name)
			r.close(h)
		}
	}
	if len(r.held[owner]) == 0 {
		delete(r.held, owner)
	}
}

func (r *run) unregister(owner queue.ID, name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.release(owner, func(h *hold) bool { return h.name == name })
}

// ownIndex returns the path of an index of a watch that the key itself registered, which comes before others of its name.
func (r *run) ownIndex(owner queue.ID, kind object.Type, name string) (fieldpath.Path, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, h := range r.held[owner] {
		if path, ok := h.watch.Index(kind, name); ok {
			return path, true
		}
	}
	return fieldpath.Path{}, false
}

// keep ends the watches and reads of a key but those of one pass. No pass has the number 0.
func (r *run) keep(id queue.ID, pass uint64) {
	r.release(id, func(h *hold) bool { return h.pass != pass })
	r.version.table.KeepReads(id, pass)
}

// prune drops the keys that an ended watch reached and no other covers.
func (r *run) prune(spec *watch.Spec) {
	keys := map[abi.Key]bool{}
	switch spec.Wake.Mode {
	case abi.WakeNone, abi.WakeReaders:
		return
	case abi.WakeKey:
		keys[*spec.Wake.Key] = r.queue.Ended(queue.ID{Controller: spec.Controller, Key: *spec.Wake.Key})
	default:
		idle := r.version.table.Readers()
		for id := range r.held {
			idle = append(idle, id)
		}
		for _, id := range idle {
			if id.Controller == spec.Controller {
				keys[id.Key] = false
			}
		}
		r.queue.Keys(spec.Controller, keys)
	}
	for key, ended := range keys {
		if id := (queue.ID{Controller: spec.Controller, Key: key}); spec.Reaches(key) && !r.version.table.Covers(id, ended) {
			r.queue.Drop(id)
			r.keep(id, 0)
		}
	}
}

// inherit moves every hold into the Table of the version just adopted, which authorises it again.
// It returns the specs of those that the version cannot take.
func (r *run) inherit() (lost []*watch.Spec) {
	r.holds = 0
	succeeded := map[*watch.Watch]bool{}
	for owner, holds := range r.held {
		for name, h := range holds {
			// The old watch is closed last, so that its store lives on.
			old := h.watch
			defer old.Close()
			if r.open(h, h.watch.Spec, nil) != nil {
				delete(holds, name)
				lost = append(lost, old.Spec)
			} else if !succeeded[old] {
				succeeded[old] = true
				h.watch.Succeed(old)
			}
		}
		if len(holds) == 0 {
			delete(r.held, owner)
		}
	}
	return lost
}
