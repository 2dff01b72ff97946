package store

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/davit-run/davit/host/internal/fieldpath"
	"github.com/davit-run/davit/host/internal/object"
)

var (
	sequences = flag.Int("sequences", 3000, "number of random sequences for the model test")
	firstSeed = flag.Uint64("seed", 1, "seed of the first sequence")

	names        = []string{"a", "b"}
	authors      = []Author{{Plugin: "p"}, {Plugin: "q"}}
	valuePath, _ = fieldpath.ParseAll([]string{"metadata.labels.value"})
)

// TestStoresAgreeWithTheModel interleaves own and foreign writes, late responses, late events, bookmarks and
// lists at random, and checks the invariants of the package comment.
func TestStoresAgreeWithTheModel(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+uint64(*sequences); seed++ {
		m := newModel(seed)
		for range 5 + m.rand.IntN(60) {
			m.step()
			m.checkReads()
		}
		m.quiesce()
		m.checkEnd()
		if m.failure != "" {
			t.Fatalf("-seed %d: %s\n%s", seed, m.failure, strings.Join(m.trace, "\n"))
		}
	}
}

type model struct {
	server
	rand *rand.Rand
	// Each sequence has its own mix of actions, names and writers, and its own delay before reconciles.
	actions               string
	names, writers, sloth int
	set                   Set
	mirrors               []*mirror
	flights               map[Author]*flight
	// floor is, for each name, the revision that the latest returned write showed, and live the latest live read.
	floor, live map[string]int
	trace       []string
	failure     string
}

// mirror is a store with its watch, and the keys that it wakes.
type mirror struct {
	*Store
	id       string
	position int // revision up to which the watch has delivered
	reached  int // revision that seen stands at
	list     *listing
	keys     map[Author]*key
	shown    map[string]bool // UIDs that reads gave and no Change has ended
	jumps    [][2]int        // spans of revisions that a list jumped over
}

type listing struct {
	Listing
	confirm bool
	rev     int // -1 until the server has answered
}

// key is one author's view through one store: once without a filter, once with a filter on the value.
type key struct {
	woken, valueWoken bool
	read              map[string]int // revision up to which the last reconcile saw each name
	value             map[string]int // the value that it last learnt, or -1 for none
}

type flight struct {
	*Write
	name         string
	verb         string // create, patch or delete
	precondition bool
	landed       bool
	lost         bool // the response never comes
	out          Outcome
	result       *entry
}

func newModel(seed uint64) *model {
	m := &model{rand: rand.New(rand.NewPCG(seed, 0)), flights: map[Author]*flight{}, floor: map[string]int{}, live: map[string]int{}}
	m.base = 990
	m.names, m.writers, m.sloth = 1+m.rand.IntN(2), 1+m.rand.IntN(2), 1+m.rand.IntN(3)*m.rand.IntN(6)
	for _, action := range []string{"f", "ww", "d", "l"} {
		m.actions += strings.Repeat(action, 1<<m.rand.IntN(4))
	}
	selective, _ := object.NewFilter("ns", "", "in=true", "")
	m.addMirror("all", Scope{Type: v1})
	m.addMirror("selected", Scope{Type: v1, Filter: selective, MetadataOnly: true})
	m.addMirror("other-version", Scope{Type: v2})
	for _, r := range m.mirrors {
		for started := m.chance(2); started && r.list != nil; {
			m.advanceList(r)
		}
	}
	return m
}

func (m *model) addMirror(id string, scope Scope) {
	r := &mirror{id: id, keys: map[Author]*key{}, shown: map[string]bool{}}
	for _, a := range authors {
		r.keys[a] = &key{read: map[string]int{}, value: map[string]int{}}
	}
	r.Store = m.set.Add(scope, func(c Change) { m.changed(r, c) })
	r.list = &listing{Listing: r.BeginList(), rev: -1}
	m.mirrors = append(m.mirrors, r)
}

func (m *model) logf(format string, args ...any) {
	m.trace = append(m.trace, fmt.Sprintf(format, args...))
}

func (m *model) failf(format string, args ...any) {
	if m.failure == "" {
		m.failure = fmt.Sprintf(format, args...)
		m.logf("^^^ failed here")
	}
}

func (m *model) chance(n int) bool { return m.rand.IntN(n) == 0 }

func (r *mirror) holds(e *entry) bool { return e.exists() && (e.in || !r.Filter.Selective()) }

func (m *model) step() {
	r, a := m.mirrors[m.rand.IntN(len(m.mirrors))], authors[m.rand.IntN(m.writers)]
	switch m.actions[m.rand.IntN(len(m.actions))] {
	case 'f':
		m.foreign()
	case 'w':
		m.advanceWrite(a)
	case 'd':
		m.deliver(r)
	case 'l':
		m.advanceList(r)
	}
	// A key that stays woken for long hides the wake-ups that it misses.
	for _, a := range authors {
		if m.chance(m.sloth) {
			m.reconcile(a)
		}
	}
}

func (m *model) name() string { return names[m.rand.IntN(m.names)] }

func (m *model) foreign() {
	name := m.name()
	if m.at(name, m.rev()).exists() && m.chance(3) {
		m.logf("foreign %v", m.remove(name, nil))
	} else {
		m.logf("foreign %v", m.put(name, !m.chance(3), m.rand.IntN(2), nil))
	}
}

// advanceWrite takes an author's write one step further: it is sent, it lands, its response arrives.
func (m *model) advanceWrite(a Author) {
	f := m.flights[a]
	switch {
	case f == nil:
		f = &flight{name: m.name(), precondition: !m.chance(3), lost: m.chance(10)}
		f.verb = []string{"create", "patch", "patch", "delete"}[m.rand.IntN(4)]
		name := object.Name{Namespace: "ns", Name: f.name}
		if f.verb == "create" && m.chance(2) {
			name.Name = ""
		}
		f.Write, m.flights[a] = m.set.Begin(a, name, "g"), f
		m.logf("%s sends %s %s as %q", a.Plugin, f.verb, f.name, name.Name)
	case !f.landed:
		m.land(a, f)
	default:
		m.respond(a, f)
	}
}

func (m *model) land(a Author, f *flight) {
	f.landed = true
	now := m.at(f.name, m.rev())
	switch {
	case now.exists() == (f.verb == "create") || m.chance(8): // it fails
	case f.verb == "delete":
		f.result, f.out.Gone = m.remove(f.name, &a), now.uid
		if m.chance(2) {
			f.out.GoneVersion = m.version(now.rev)
		}
	case f.verb == "patch" && m.chance(4): // it changes nothing
		f.result = now
	default:
		f.result = m.put(f.name, !m.chance(3), m.rand.IntN(2), &a)
		f.out.Provable = f.verb == "create" || f.precondition
		f.result.provable = f.out.Provable && !f.lost
	}
	if f.result.exists() {
		f.out.Object = m.object(f.result, v1)
	}
	m.logf("%s's write lands: %v", a.Plugin, f.result)
}

func (m *model) respond(a Author, f *flight) {
	delete(m.flights, a)
	if f.lost {
		f.out = Outcome{Unknown: true}
	}
	m.logf("%s's write returns (lost: %t)", a.Plugin, f.lost)
	if f.result != nil {
		m.floor[f.name] = max(m.floor[f.name], f.result.rev)
		f.result.returned[a] = !f.lost
	}
	for _, r := range m.mirrors {
		k := r.keys[a]
		switch {
		case f.lost: // the reconcile fails, and is retried
			k.woken, k.valueWoken = true, true
		case f.result != nil:
			k.value[f.name] = r.valueOf(f.result)
		}
	}
	m.set.Finish(f.Write, f.out)
}

func (r *mirror) valueOf(e *entry) int {
	if !r.holds(e) {
		return -1
	}
	return e.value
}

// deliver hands a store the next event of its watch, if it has one open.
func (m *model) deliver(r *mirror) {
	if r.list != nil && !r.list.confirm {
		return
	}
	for r.position < m.rev() {
		e := m.log[r.position]
		r.position++
		if !r.holds(e) && !r.holds(e.prev) {
			continue
		}
		event := Event{Deleted: !r.holds(e)}
		if event.Deleted {
			event.Object = thing(r.Type, e.name, e.prev.uid, m.version(e.rev), e.prev.in, e.prev.value)
		} else {
			event.Object = m.object(e, r.Type)
		}
		m.logf("%s observes revision %d", r.id, e.rev)
		r.reached = max(r.reached, e.rev)
		if !r.Observe(event) {
			m.failf("%s took revision %d for a step backwards", r.id, e.rev)
		}
		return
	}
	if m.chance(3) {
		m.bookmark(r)
	}
}

func (m *model) bookmark(r *mirror) {
	m.logf("%s gets a bookmark at %d", r.id, r.position)
	r.reached = max(r.reached, r.position)
	r.Bookmark(m.version(r.position))
}

// advanceList takes a list one step further: it is sent, the server answers, the answer arrives.
func (m *model) advanceList(r *mirror) {
	l := r.list
	switch {
	case l == nil:
		r.list = &listing{Listing: r.BeginList(), confirm: m.chance(2), rev: -1}
		m.logf("%s begins a list (confirm: %t)", r.id, r.list.confirm)
	case l.rev < 0:
		l.rev = m.rev()
	default:
		r.list = nil
		m.takeList(r, l)
	}
}

func (m *model) takeList(r *mirror, l *listing) {
	var items []*object.Object
	ids := map[object.Name]Identity{}
	for _, name := range names {
		if e := m.at(name, l.rev); r.holds(e) {
			o := m.object(e, r.Type)
			items, ids[o.Name] = append(items, o), Identity{o.UID, o.Version}
		}
	}
	m.logf("%s takes the list at %d", r.id, l.rev)
	if !r.Listed() { // the first list is followed by a reconcile of every key
		for _, k := range r.keys {
			k.woken, k.valueWoken = true, true
		}
	}
	if !l.confirm {
		r.Replace(l.Listing, m.version(l.rev), items)
		r.position = l.rev
	} else if !r.Confirm(l.Listing, m.version(l.rev), ids) {
		return
	}
	if l.rev > r.reached {
		r.jumps, r.reached = append(r.jumps, [2]int{r.reached, l.rev}), l.rev
	}
}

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
