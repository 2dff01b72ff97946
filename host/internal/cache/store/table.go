package store

import (
	"iter"
	"strings"

	"github.com/davit-run/davit/host/internal/api/fieldpath"
	"github.com/davit-run/davit/host/internal/api/object"
)

// table holds objects by namespace and name, and by the values at indexed paths.
type table struct {
	namespaces   map[string]map[string]*object.Object
	indexes      map[string]*index
	computed     map[*Computed]*computed
	count, bytes int
}

type index struct {
	path  fieldpath.Path
	users int
	by    map[string]map[*object.Object]struct{}
}

func newTable() table {
	return table{namespaces: map[string]map[string]*object.Object{}, indexes: map[string]*index{}, computed: map[*Computed]*computed{}}
}

func (t *table) get(n object.Name) *object.Object { return t.namespaces[n.Namespace][n.Name] }

func (t *table) put(o *object.Object) {
	names := t.namespaces[o.Name.Namespace]
	if names == nil {
		names = map[string]*object.Object{}
		t.namespaces[strings.Clone(o.Name.Namespace)] = names
	}
	if old := names[o.Name.Name]; old != nil {
		t.forget(old)
	}
	names[o.Name.Name] = o
	t.count++
	t.bytes += o.Size()
	for id, c := range t.computed {
		c.waiting[o] = struct{}{}
		id.OnWaiting()
	}
	for _, ix := range t.indexes {
		ix.add(o)
	}
}

func (t *table) remove(n object.Name) {
	old := t.get(n)
	if old == nil {
		return
	}
	t.forget(old)
	delete(t.namespaces[n.Namespace], n.Name)
	if len(t.namespaces[n.Namespace]) == 0 {
		delete(t.namespaces, n.Namespace)
	}
}

func (t *table) forget(o *object.Object) {
	t.count--
	t.bytes -= o.Size()
	for _, c := range t.computed {
		c.forget(o)
	}
	for _, ix := range t.indexes {
		for _, v := range o.Values(ix.path) {
			delete(ix.by[v], o)
			if len(ix.by[v]) == 0 {
				delete(ix.by, v)
			}
		}
	}
}

func (ix *index) add(o *object.Object) {
	for _, v := range o.Values(ix.path) {
		if ix.by[v] == nil {
			ix.by[strings.Clone(v)] = map[*object.Object]struct{}{}
		}
		ix.by[v][o] = struct{}{}
	}
}

// in yields at least the objects that have the namespace and name, where those are set.
func (t *table) in(namespace, name string) iter.Seq[*object.Object] {
	return func(yield func(*object.Object) bool) {
		each := func(names map[string]*object.Object) bool {
			if name != "" {
				return names[name] == nil || yield(names[name])
			}
			for _, o := range names {
				if !yield(o) {
					return false
				}
			}
			return true
		}
		if namespace != "" {
			each(t.namespaces[namespace])
			return
		}
		for _, names := range t.namespaces {
			if !each(names) {
				return
			}
		}
	}
}

// AddIndex keeps an index on a path until DropIndex has been called as often.
func (s *Store) AddIndex(p fieldpath.Path) {
	ix := s.seen.indexes[p.String()]
	if ix == nil {
		ix = &index{path: p, by: map[string]map[*object.Object]struct{}{}}
		s.seen.indexes[p.String()] = ix
		for o := range s.seen.in("", "") {
			ix.add(o)
		}
	}
	ix.users++
}

// DropIndex undoes one AddIndex.
func (s *Store) DropIndex(p fieldpath.Path) {
	ix := s.seen.indexes[p.String()]
	ix.users--
	if ix.users == 0 {
		delete(s.seen.indexes, p.String())
	}
}
