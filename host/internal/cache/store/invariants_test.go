package store

import (
	"github.com/davit-run/davit/host/internal/api/object"
)

func (m *model) changed(r *mirror, c Change) {
	if c.New == nil {
		delete(r.shown, c.Old.UID)
	}
	for a, k := range r.keys {
		if wake, _ := c.Wakes(a); !wake {
			continue
		}
		k.woken = true
		k.valueWoken = k.valueWoken || c.Old == nil || c.New == nil || c.Unfiltered || object.Differs(c.Old, c.New, valuePath)
		if c.New == nil || c.Missed {
			continue
		}
		if e := m.entryOf(c.New); e.provable && *e.author == a {
			m.failf("%s woke %s for its own revision %d", r.id, a.Plugin, e.rev)
		}
	}
}

func (m *model) entryOf(o *object.Object) *entry {
	for _, e := range m.log {
		if m.version(e.rev) == o.Version {
			return e
		}
	}
	return nil
}

// read returns the latest revision as of which a store's answer about a name is true, or -1.
func (m *model) read(r *mirror, name string) int {
	o, sure := r.Get(object.Name{Namespace: "ns", Name: name})
	if !sure {
		return m.rev() // read live
	}
	if o != nil {
		r.shown[o.UID] = true
		if *o.Type != *r.Type {
			m.failf("%s shows %s as %s", r.id, name, o.Type.APIVersion)
		}
		return m.entryOf(o).rev
	}
	for rev := max(r.reached, m.floor[name], m.live[name]); rev >= 0; rev-- {
		if !r.holds(m.at(name, rev)) {
			return rev
		}
	}
	return -1
}

func (m *model) reconcile(a Author) {
	if m.flights[a] != nil {
		return
	}
	for _, r := range m.mirrors {
		k := r.keys[a]
		if !k.woken && !k.valueWoken {
			continue
		}
		m.logf("%s reconciles through %s", a.Plugin, r.id)
		for _, name := range names {
			_, sure := r.Get(object.Name{Namespace: "ns", Name: name})
			if e := m.at(name, m.rev()); !sure && e.exists() && (k.woken || k.valueWoken) {
				m.set.Saw(m.set.Now(), m.object(e, r.Type))
				m.live[name] = e.rev
			}
			if k.woken {
				k.read[name] = m.read(r, name)
			}
			if k.valueWoken {
				k.value[name] = r.valueOf(m.at(name, m.read(r, name)))
			}
		}
		k.woken, k.valueWoken = false, false
	}
}

// checkReads checks invariants 1 and 2, for get and list alike.
func (m *model) checkReads() {
	for _, r := range m.mirrors {
		count := 0
		for _, name := range names {
			if rev := m.read(r, name); rev < m.floor[name] {
				m.failf("%s shows %s as of %d, behind the write that returned %d", r.id, name, rev, m.floor[name])
			}
			if o, _ := r.Get(object.Name{Namespace: "ns", Name: name}); o != nil {
				count++
			}
		}
		if items, sure := r.Candidates(Query{Filter: r.Filter}); sure && len(items) != count {
			m.failf("%s lists %d objects and gets %d", r.id, len(items), count)
		}
	}
}

// quiesce lets everything in flight arrive, without starting a list.
func (m *model) quiesce() {
	for _, a := range authors {
		for m.flights[a] != nil {
			m.advanceWrite(a)
		}
	}
	for _, r := range m.mirrors {
		for r.list != nil {
			m.advanceList(r)
		}
		for r.position < m.rev() {
			m.deliver(r)
			m.checkReads()
		}
		m.bookmark(r)
	}
	for _, a := range authors {
		m.reconcile(a)
	}
}

// checkEnd checks invariants 3 and 4.
func (m *model) checkEnd() {
	for _, r := range m.mirrors {
		for a, k := range r.keys {
			for _, e := range m.log {
				if e.rev > k.read[e.name] && m.concerns(r, a, e) {
					m.failf("through %s, %s never saw revision %d", r.id, a.Plugin, e.rev)
				}
			}
			for _, name := range names {
				if want := r.valueOf(m.at(name, m.rev())); k.value[name] != want {
					m.failf("through %s's filter, %s takes %s for %d, not %d", r.id, a.Plugin, name, k.value[name], want)
				}
			}
		}
		for _, name := range names {
			if e := m.at(name, m.rev()); r.holds(e) {
				delete(r.shown, e.uid)
			}
		}
		for uid := range r.shown {
			m.failf("%s showed %s and never reported its end", r.id, uid)
		}
		m.checkDrains(r)
	}
}

// concerns reports whether a change must wake a key. One that a list jumped over need not, if the
// object was out of sight on both sides and the key was never told of it in between.
func (m *model) concerns(r *mirror, a Author, e *entry) bool {
	if !r.holds(e) && !r.holds(e.prev) || r.holds(e) && e.author != nil && *e.author == a {
		return false
	}
	for _, span := range r.jumps {
		if e.rev > span[0] && e.rev <= span[1] && !r.holds(m.at(e.name, span[0])) && !r.holds(m.at(e.name, span[1])) {
			return r.holds(e.prev) && e.prev.returned[a]
		}
	}
	return true
}

func (m *model) checkDrains(r *mirror) {
	for name, rec := range r.own {
		for _, st := range rec.states {
			if st.version != "" {
				m.failf("%s keeps version %s of %s, which its watch has passed", r.id, st.version, name)
			}
		}
	}
	if now := m.set.Now(); r.Settled() == r.WantsList(now, now) {
		m.failf("%s: Settled is %t, and so is WantsList", r.id, r.Settled())
	}
	m.takeList(r, &listing{Listing: r.BeginList(), confirm: m.chance(2), rev: m.rev()})
	if !r.Settled() || len(r.order) > 0 || len(m.set.flights) > 0 {
		m.failf("%s keeps records after a list", r.id)
	}
}
