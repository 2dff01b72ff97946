package store

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/davit-run/davit/host/internal/api/fieldpath"
	"github.com/davit-run/davit/host/internal/api/object"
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
