package feed

import (
	"slices"

	"github.com/davit-run/davit/host/internal/api/object"
	"github.com/davit-run/davit/host/internal/cache/store"
)

// Waiting returns up to limit objects that lack their values in the subscription's computed indexes.
func (s *Subscription) Waiting(limit int) (all []*object.Object) {
	s.resource.mu.Lock()
	defer s.resource.mu.Unlock()
	for _, f := range s.feeds {
		for o := range f.store.Waiting(s.Computed) {
			if len(all) == limit {
				return all
			}
			all = append(all, o)
		}
	}
	return all
}

// File is store.Store.File for the store that holds the object.
func (s *Subscription) File(o *object.Object, entries []store.Entry, failed bool) {
	s.resource.mu.Lock()
	defer s.resource.mu.Unlock()
	if i := slices.IndexFunc(s.feeds, func(f *feed) bool { return f.Filter.Holds(o.Name) }); i >= 0 {
		s.feeds[i].store.File(s.Computed, o, entries, failed)
	}
}
