package store

import (
	"iter"
	"maps"

	"github.com/davit-run/davit/host/internal/api/object"
)

// Computed identifies the indexes of one watch whose values a guest works out, some time after the store has
// taken in an object. Until then the object is a candidate of every lookup, so none is ever missed.
type Computed struct {
	// OnWaiting is called when a store has an object that lacks its values. It may not call the store.
	OnWaiting func()
}

// Entry is a value in one index.
type Entry struct{ Index, Value string }

type objects = map[*object.Object]struct{}

// computed is a Computed in one store. Each object is in waiting, in failed, or filed by its entries.
type computed struct {
	users           int
	waiting, failed objects
	entries         map[*object.Object][]Entry
	by              map[Entry]objects
}

func (c *computed) forget(o *object.Object) {
	delete(c.waiting, o)
	delete(c.failed, o)
	for _, e := range c.entries[o] {
		delete(c.by[e], o)
		if len(c.by[e]) == 0 {
			delete(c.by, e)
		}
	}
	delete(c.entries, o)
}

func (c *computed) candidates(e Entry) iter.Seq[*object.Object] {
	return func(yield func(*object.Object) bool) {
		for _, set := range [...]objects{c.by[e], c.waiting, c.failed} {
			for o := range set {
				if !yield(o) {
					return
				}
			}
		}
	}
}

// AddComputed keeps the indexes until DropComputed has been called as often.
func (s *Store) AddComputed(id *Computed) {
	if c := s.seen.computed[id]; c != nil {
		c.users++
		return
	}
	c := &computed{users: 1, waiting: objects{}, failed: objects{}, entries: map[*object.Object][]Entry{}, by: map[Entry]objects{}}
	for o := range s.seen.in("", "") {
		c.waiting[o] = struct{}{}
	}
	s.seen.computed[id] = c
}

// DropComputed undoes one AddComputed.
func (s *Store) DropComputed(id *Computed) {
	c := s.seen.computed[id]
	c.users--
	if c.users == 0 {
		delete(s.seen.computed, id)
	}
}

// HasComputed reports whether the store keeps the indexes.
func (s *Store) HasComputed(id *Computed) bool { return s.seen.computed[id] != nil }

// Waiting yields the objects that lack their values.
func (s *Store) Waiting(id *Computed) iter.Seq[*object.Object] {
	if c := s.seen.computed[id]; c != nil {
		return maps.Keys(c.waiting)
	}
	return maps.Keys(objects{})
}

// File gives a waiting object its entries, and passes over any other. One that failed stays a candidate of every lookup.
func (s *Store) File(id *Computed, o *object.Object, entries []Entry, failed bool) {
	c := s.seen.computed[id]
	if c == nil {
		return
	}
	if _, waits := c.waiting[o]; !waits {
		return
	}
	delete(c.waiting, o)
	if len(c.waiting) == 0 {
		c.waiting = objects{} // a map never shrinks, and every lookup walks this one
	}
	if failed {
		c.failed[o] = struct{}{}
		return
	}
	for _, e := range entries {
		if c.by[e] == nil {
			c.by[e] = objects{}
		}
		c.by[e][o], c.entries[o] = struct{}{}, entries
	}
}
