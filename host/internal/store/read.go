package store

import (
	"maps"
	"slices"

	"github.com/davit-run/davit/host/internal/fieldpath"
	"github.com/davit-run/davit/host/internal/object"
)

// Query is the question of a read.
type Query struct {
	object.Filter
	// Index, if set, is a path at which an object must have Value.
	Index *fieldpath.Path
	Value string
}

// HasValue reports whether an object passes the query's index.
func (q Query) HasValue(o *object.Object) bool {
	return q.Index == nil || slices.Contains(o.Values(*q.Index), q.Value)
}

// NeedBody reports whether the query looks beyond metadata.
func (q Query) NeedBody() bool { return q.Index != nil && object.InBody(*q.Index) }

func (s *Store) answers() bool { return s.Listed() && !s.Doubted() }

// Get returns the object of that name in the store's scope, or nil. With a selective filter, nil does not
// mean that there is no such object. If sure is false, only the API server knows.
func (s *Store) Get(n object.Name) (o *object.Object, sure bool) {
	if !s.answers() {
		return nil, false
	}
	return s.view(n)
}

// List returns the objects that match, in no order. If sure is false, only the API server knows.
func (s *Store) List(q Query) (items []*object.Object, sure bool) {
	if !s.answers() || !s.Filter.Covers(q.Filter) || s.MetadataOnly && q.NeedBody() {
		return nil, false
	}
	for n := range s.own {
		if !q.Holds(n) {
			continue
		}
		o, sure := s.view(n)
		if !sure {
			return nil, false
		}
		if o != nil && q.MatchesMetadata(o) && q.HasValue(o) {
			items = append(items, o)
		}
	}
	candidates := s.seen.in(q.Namespace, q.Name)
	if q.Index != nil && s.seen.indexes[q.Index.String()] != nil {
		candidates = maps.Keys(s.seen.indexes[q.Index.String()].by[q.Value])
		q.Index = nil
	}
	for o := range candidates {
		if s.own[o.Name] == nil && q.MatchesMetadata(o) && q.HasValue(o) {
			items = append(items, o)
		}
	}
	return items, true
}

// Snapshot returns every object that the watch has reported and not ended, and every one that a write added.
func (s *Store) Snapshot() []*object.Object {
	all := slices.AppendSeq(make([]*object.Object, 0, s.seen.count), s.seen.in("", ""))
	for n := range s.own {
		if o, _ := s.view(n); o != nil && o != s.seen.get(n) {
			all = append(all, o)
		}
	}
	return all
}

// Behind reports whether s, in giving an answer to q, may lack a change that other has already emitted.
// A key that other woke must not be given such an answer, for nothing would wake it again.
func (s *Store) Behind(other *Store, q Query, answer []*object.Object) bool {
	if s == other || !other.Listed() || s.mark.AtLeast(other.mark) {
		return false
	}
	for _, mine := range answer {
		theirs := other.seen.get(mine.Name)
		if theirs == nil && other.Filter.MayMatch(mine) && !mine.Version.After(other.mark) ||
			theirs != nil && older(mine, theirs) {
			return true
		}
	}
	for theirs := range other.seen.in(q.Namespace, q.Name) {
		if s.mark.AtLeast(theirs.Version) || !q.MatchesMetadata(theirs) {
			continue
		}
		if mine, _ := s.view(theirs.Name); mine == nil || older(mine, theirs) {
			return true
		}
	}
	return false
}

func older(a, b *object.Object) bool { return a.Version != b.Version && !a.Version.After(b.Version) }
