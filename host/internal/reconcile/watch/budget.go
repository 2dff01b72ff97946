package watch

import (
	"strings"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/api/fieldpath"
	"github.com/davit-run/davit/host/internal/api/kube"
	"github.com/davit-run/davit/host/internal/api/object"
)

// Events are handled under a lock that plugins share, so the work that one plugin's watches add to each,
// beyond waking keys, has limits.
const (
	// maxMappings is the most distinct watches on one store that work out keys from the object.
	maxMappings = 128
	// maxChanges is the most paths in the distinct lists of changes on one store.
	maxChanges = 256
	// maxKindIndexes is the most indexes on one kind.
	maxKindIndexes = 32
	// maxTableSize is the most bytes in all distinct watches.
	maxTableSize = 32 << 20
)

// budget tallies the watches of a Table.
type budget struct {
	maxStores int
	stores    map[string]*load
	indexes   map[object.Type]map[namedPath]*indexUse
	size      int
}

// load is what the watches add to one store.
type load struct {
	watches, mappings, paths int
	changes                  map[string]int
}

type namedPath struct{ name, path string }

func newBudget(maxStores int) budget {
	return budget{maxStores: maxStores, stores: map[string]*load{}, indexes: map[object.Type]map[namedPath]*indexUse{}}
}

// count adds a watch, or with -1 takes it out.
func (b *budget) count(s *Spec, n int) {
	b.size += n * len(s.id)
	changes := strings.Join(s.Changes, "\x00")
	for _, id := range s.storeIDs() {
		l := b.stores[id]
		if l == nil {
			l = &load{changes: map[string]int{}}
			b.stores[id] = l
		}
		if s.Wake.Mode != abi.WakeKey {
			l.mappings += n
		}
		l.changes[changes] += n
		if l.changes[changes] == max(n, 0) { // the first watch with this list came, or the last went
			l.paths += n * len(s.changes)
		}
		if l.changes[changes] == 0 {
			delete(l.changes, changes)
		}
		l.watches += n
		if l.watches == 0 {
			delete(b.stores, id)
		}
	}
	for name, path := range s.indexes {
		if b.indexes[s.kind()] == nil {
			b.indexes[s.kind()] = map[namedPath]*indexUse{}
		}
		uses, id := b.indexes[s.kind()], namedPath{name, path.String()}
		if uses[id] == nil {
			uses[id] = &indexUse{path: path}
		}
		uses[id].users += n
		if uses[id].users == 0 {
			removeFrom(b.indexes, s.kind(), id)
		}
	}
}

// admit refuses a watch that would pass a limit, even once leaving, which may be nil, has gone.
func (b *budget) admit(s, leaving *Spec) error {
	if leaving != nil {
		b.count(leaving, -1)
		defer b.count(leaving, 1)
	}
	b.count(s, 1)
	defer b.count(s, -1)
	refuse := func(what string, have, limit int, fix string) error {
		return kube.Errorf(abi.CodeLimitExceeded, "watch %.80q would give the plugin %d %s, and the limit is %d; %s", s.Name, have, what, limit, fix)
	}
	switch {
	case len(b.stores) > b.maxStores:
		return refuse("stores", len(b.stores), b.maxStores, "there is one for each kind, namespace and selector, so widen a watch or raise --max-stores")
	case len(b.indexes[s.kind()]) > maxKindIndexes:
		return refuse("indexes on "+s.Kind, len(b.indexes[s.kind()]), maxKindIndexes, "share them between watches")
	case b.size > maxTableSize:
		return refuse("bytes of watches", b.size, maxTableSize, "make them equal, or use readers")
	}
	for _, id := range s.storeIDs() {
		switch l := b.stores[id]; {
		case l.mappings > maxMappings:
			return refuse("different watches on one store", l.mappings, maxMappings, "make them equal, or use readers")
		case l.paths > maxChanges:
			return refuse("paths in changes on one store", l.paths, maxChanges, "give the watches the same list")
		}
	}
	return nil
}

func (b *budget) index(kind object.Type, name string) (fieldpath.Path, error) {
	var found []fieldpath.Path
	for id, use := range b.indexes[kind] {
		if id.name == name {
			found = append(found, use.path)
		}
	}
	switch len(found) {
	case 0:
		return fieldpath.Path{}, kube.Errorf(abi.CodeInvalid, "no watch on %s has an index named %.80q; add it to the watch's indexes", kind.Kind, name)
	case 1:
		return found[0], nil
	}
	return fieldpath.Path{}, kube.Errorf(abi.CodeInvalid, "the index %s of %s is on both %s and %s; give them different names", name, kind.Kind, found[0], found[1])
}
