package watch

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/fieldpath"
	"github.com/davit-run/davit/host/internal/kube"
	"github.com/davit-run/davit/host/internal/object"
	"github.com/davit-run/davit/host/internal/policy"
	"github.com/davit-run/davit/host/internal/queue"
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
	hub       *Hub
	plugin    string
	sink      Sink
	maxStores int
	rights    atomic.Pointer[Rights]

	mu sync.RWMutex
	// watches are kept by Spec.id, so that any number of equal watches cost an event what one does.
	watches map[string]*Watch
	stores  map[string]int
	// reaching holds the watches that wake keys of a kind, or one fixed key.
	reaching map[queue.ID]map[*Watch]struct{}
	readers  map[readersID]*readers
	indexes  map[indexID]*indexUse
}

type readersID struct{ controller, group, kind string }

type indexID struct {
	kind object.Type
	name string
}

// NewTable returns a table with no watches.
func (h *Hub) NewTable(plugin string, rights Rights, maxStores int, sink Sink) *Table {
	t := &Table{
		hub: h, plugin: plugin, sink: sink, maxStores: maxStores,
		watches: map[string]*Watch{}, stores: map[string]int{}, reaching: map[queue.ID]map[*Watch]struct{}{},
		readers: map[readersID]*readers{}, indexes: map[indexID]*indexUse{},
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
// instead is a watch that the caller will close at once, or nil; its stores do not count against the limit.
func (t *Table) Open(spec *Spec, instead *Watch) (*Watch, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	w := t.watches[spec.id]
	if w == nil {
		if err := t.admit(spec, instead); err != nil {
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

func (t *Table) admit(spec *Spec, instead *Watch) error {
	needed, ids := len(t.stores), spec.storeIDs()
	for _, id := range ids {
		if t.stores[id] == 0 {
			needed++
		}
	}
	leaving := instead != nil && instead.holders == 1
	if leaving {
		for _, id := range instead.storeIDs() {
			if t.stores[id] == 1 && !slices.Contains(ids, id) {
				needed--
			}
		}
	}
	if needed > t.maxStores {
		return kube.Errorf(abi.CodeLimitExceeded,
			"watch %.80q would give the plugin %d stores, and the limit is %d; there is one for each kind, namespace and selector, so widen a watch or raise --max-stores",
			spec.Name, needed, t.maxStores)
	}
	for name, path := range spec.indexes {
		if use := t.indexes[indexID{spec.kind(), name}]; use != nil && use.path.String() != path.String() {
			return kube.Errorf(abi.CodeInvalid, "watch %.80q: the index %s of %s is already on the path %s; choose another name", spec.Name, name, spec.Kind, use.path)
		}
	}
	return nil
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
	for _, id := range w.storeIDs() {
		if t.stores[id] += n; t.stores[id] == 0 {
			delete(t.stores, id)
		}
	}
	for name, path := range w.indexes {
		id := indexID{w.kind(), name}
		if t.indexes[id] == nil {
			t.indexes[id] = &indexUse{path: path}
		}
		if t.indexes[id].users += n; t.indexes[id].users == 0 {
			delete(t.indexes, id)
		}
	}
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
	if use := t.indexes[indexID{kind, name}]; use != nil {
		return use.path, nil
	}
	return fieldpath.Path{}, kube.Errorf(abi.CodeInvalid, "no watch on %s has an index named %.80q; add it to the watch's indexes", kind.Kind, name)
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
