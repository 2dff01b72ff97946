package watch

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/api/fieldpath"
	"github.com/davit-run/davit/host/internal/api/kube"
	"github.com/davit-run/davit/host/internal/api/object"
	"github.com/davit-run/davit/host/internal/call/policy"
	"github.com/davit-run/davit/host/internal/reconcile/queue"
)

// Sink hears from a Table. Its methods may not block, nor call this package.
type Sink interface {
	// Listening reports whether Wake would do anything.
	Listening() bool
	Wake(id queue.ID, cause abi.Cause, end *queue.End)
	// Skipped says that an echo was kept from its author.
	Skipped(controller string)
	// ReadLive says that the API server was asked because no store could answer.
	ReadLive(controller string)
	// Changed says that the state of some watch may have changed.
	Changed()
}

// Rights is what a plugin may do, and as whom.
type Rights struct {
	Policy *policy.Policy
	As     kube.Account
}

// Table holds the watches of one version of a plugin. It is safe for concurrent use.
type Table struct {
	hub    *Hub
	plugin string
	sink   Sink
	rights atomic.Pointer[Rights]

	mu sync.RWMutex
	// watches are kept by Spec.id, so that any number of equal watches cost an event what one does.
	watches map[string]*Watch
	budget  budget
	// reaching holds the watches that wake keys of a kind, or one fixed key.
	reaching map[queue.ID]map[*Watch]struct{}
	readers  map[readersID]*readers
}

type readersID struct{ controller, group, kind string }

// NewTable returns a table with no watches.
func (h *Hub) NewTable(plugin string, rights Rights, maxStores int, sink Sink) *Table {
	t := &Table{
		hub: h, plugin: plugin, sink: sink, budget: newBudget(maxStores),
		watches: map[string]*Watch{}, reaching: map[queue.ID]map[*Watch]struct{}{},
		readers: map[readersID]*readers{},
	}
	t.rights.Store(&rights)
	return t
}

// Rights returns the rights in force.
func (t *Table) Rights() Rights { return *t.rights.Load() }

// SetRights stops the watches that the new rights do not allow, and starts those that they do.
func (t *Table) SetRights(rights Rights) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.rights.Store(&rights)
	for _, w := range t.watches {
		w.mu.Lock()
		w.authorise()
		w.mu.Unlock()
	}
	t.sink.Changed()
}

// Open returns the watch of a spec, which lasts until Close has been called as often. It does no I/O.
// instead is a watch that the caller will close at once, or nil; it does not count against the limits.
func (t *Table) Open(spec *Spec, instead *Watch) (*Watch, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	w := t.watches[spec.id]
	if w == nil {
		var leaving *Spec
		if instead != nil && instead.holders == 1 {
			leaving = instead.Spec
		}
		if err := t.budget.admit(spec, leaving); err != nil {
			return nil, err
		}
		w = &Watch{Spec: spec, table: t}
		t.watches[spec.id] = w
		t.count(w, 1)
		w.find()
	}
	w.holders++
	return w, nil
}

// reach is where a watch is filed in Table.reaching.
func (s *Spec) reach() queue.ID {
	if s.Wake.Mode == abi.WakeKey {
		return queue.ID{Controller: s.Controller, Key: *s.Wake.Key}
	}
	return queue.ID{Controller: s.Controller, Key: abi.Key{APIVersion: s.target().APIVersion, Kind: s.target().Kind}}
}

// count adds a watch to the table's tallies, or with -1 takes it out.
func (t *Table) count(w *Watch, n int) {
	t.budget.count(w.Spec, n)
	if w.Wake.Mode == abi.WakeReaders {
		id := readersID{w.Controller, kube.GroupOf(w.APIVersion), w.Kind}
		if t.readers[id] == nil {
			t.readers[id] = newReaders()
		}
		w.readers = t.readers[id]
		if w.readers.watches += n; w.readers.watches == 0 {
			delete(t.readers, id)
		}
	}
	at := w.reach()
	if t.reaching[at] == nil {
		t.reaching[at] = map[*Watch]struct{}{}
	}
	if t.reaching[at][w] = struct{}{}; n < 0 {
		if delete(t.reaching[at], w); len(t.reaching[at]) == 0 {
			delete(t.reaching, at)
		}
	}
}

// Close undoes one Open, and reports whether that ended the watch. It does not wait.
func (w *Watch) Close() (ended bool) {
	t := w.table
	t.mu.Lock()
	defer t.mu.Unlock()
	if w.holders--; w.holders > 0 {
		return false
	}
	delete(t.watches, w.id)
	w.stop()
	w.mu.Lock()
	defer w.mu.Unlock()
	t.count(w, -1)
	w.closed = true
	w.release()
	return true
}

// reachingKind returns the watches that could wake a key. The caller holds t.mu.
func (t *Table) reachingKind(id queue.ID) map[*Watch]struct{} {
	return t.reaching[queue.ID{Controller: id.Controller, Key: abi.Key{APIVersion: id.Key.APIVersion, Kind: id.Key.Kind}}]
}

// Covers reports whether some watch could wake a key. ended says that the key has an end to report.
func (t *Table) Covers(id queue.ID, ended bool) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for _, watches := range [...]map[*Watch]struct{}{t.reaching[id], t.reachingKind(id)} {
		for w := range watches {
			if w.covers(id.Key, ended) {
				return true
			}
		}
	}
	return false
}

// Has reports whether the table holds a watch of that spec.
func (t *Table) Has(spec *Spec) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.watches[spec.id] != nil
}

// Index returns the path of an index of one of the watches.
func (t *Table) Index(kind object.Type, name string) (fieldpath.Path, error) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.budget.index(kind, name)
}

// KeepReads forgets what a key read in any pass but one. No pass has the number 0.
func (t *Table) KeepReads(id queue.ID, pass uint64) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for at, r := range t.readers {
		if at.controller == id.Controller {
			r.keep(id.Key, pass)
		}
	}
}

// Readers returns the keys that have reads on record.
func (t *Table) Readers() []queue.ID {
	t.mu.RLock()
	defer t.mu.RUnlock()
	ids := map[queue.ID]struct{}{}
	for at, r := range t.readers {
		for _, key := range r.all() {
			ids[queue.ID{Controller: at.controller, Key: key}] = struct{}{}
		}
	}
	return slices.Collect(maps.Keys(ids))
}
