package watch

import (
	"cmp"
	"slices"
	"strings"

	"github.com/davit-run/davit/host/internal/observe/status"
)

// Status describes the declared watches in their order, and then the registered ones.
func (t *Table) Status() (all []status.Watch) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	describe := func(s *Spec, w *watch) {
		state, _ := w.state()
		all = append(all, status.Watch{
			Name: s.Name, Controller: s.Controller, APIVersion: s.APIVersion, Kind: s.Kind, Optional: s.Optional, Runtime: !w.declared, WatchState: state,
		})
	}
	for _, spec := range t.opts.Declared {
		if w := t.watches[spec.id]; w != nil {
			describe(spec, w)
		}
	}
	declared := len(all)
	for _, w := range t.watches {
		if !w.declared {
			describe(w.spec, w)
		}
	}
	slices.SortFunc(all[declared:], func(a, b status.Watch) int {
		return cmp.Or(strings.Compare(a.Controller, b.Controller), strings.Compare(a.Name, b.Name))
	})
	return all
}
