package leader

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/davit-run/davit/abi"
)

const testLease = 10 * time.Second

func at(d time.Duration) instant { return instant{monotonic: d, wall: time.Hour + d} }

func TestCampaignDecisions(t *testing.T) {
	held := func(holder string, renewed int64, duration time.Duration) record {
		return record{exists: true, holder: holder, acquired: 1, renewed: renewed, duration: duration}
	}
	type step struct {
		read    record
		at      time.Duration
		leading bool
		want    action
	}
	const s = time.Second
	rival, mine := held("b", 1, testLease), record{exists: true, holder: "a", acquired: at(0).wall.Microseconds(), duration: testLease}
	win := step{record{}, 0, false, actAcquire}
	for name, steps := range map[string][]step{
		"an absent lease is taken at once":   {win},
		"a released lease is taken at once":  {{rival, 0, false, actWait}, {held("", 1, testLease), s, false, actAcquire}},
		"a silent holder gets its duration":  {{rival, 0, false, actWait}, {rival, 10*s - 1, false, actWait}, {rival, 10 * s, false, actAcquire}},
		"the holder's duration counts":       {{held("b", 1, 60*s), 0, false, actWait}, {held("b", 1, 60*s), 59 * s, false, actWait}},
		"no duration means our own":          {{held("b", 1, 0), 0, false, actWait}, {held("b", 1, 0), 10 * s, false, actAcquire}},
		"a renewal starts the wait again":    {{rival, 0, false, actWait}, {held("b", 2, testLease), 9 * s, false, actWait}, {held("b", 2, testLease), 18 * s, false, actWait}},
		"a namesake is a rival":              {{held("a", 1, testLease), 0, false, actWait}},
		"a deleted lease is waited out":      {{rival, 0, false, actWait}, {record{}, 9 * s, false, actWait}, {record{}, 18 * s, false, actWait}, {record{}, 19 * s, false, actAcquire}},
		"the holder renews":                  {win, {mine, s, true, actRenew}},
		"an unanswered bid is recognised":    {win, {mine, s, false, actAcquire}},
		"the holder resigns to a usurper":    {win, {rival, s, true, actResign}},
		"the holder resigns when it is gone": {win, {mine, s, true, actRenew}, {record{}, 2 * s, true, actResign}},
	} {
		t.Run(name, func(t *testing.T) {
			c := campaign{identity: "a", timing: timing(testLease)}
			for i, step := range steps {
				if got, _, _ := c.observe(step.read, at(step.at), step.leading); got != step.want {
					t.Fatalf("step %d: action %d, want %d", i, got, step.want)
				}
			}
		})
	}
}

func TestAGrantRunsOutByEitherClock(t *testing.T) {
	g := grant{from: at(0), length: 8 * time.Second}
	for name, c := range map[string]struct {
		at    instant
		valid bool
	}{
		"just in time":        {at(8*time.Second - 1), true},
		"paused":              {at(8 * time.Second), false},
		"suspended":           {instant{monotonic: time.Second, wall: at(time.Minute).wall}, false},
		"wall clock set back": {instant{monotonic: time.Minute, wall: at(0).wall}, false},
	} {
		if valid := g.left(c.at) > 0; valid != c.valid {
			t.Errorf("%s: valid is %v", name, valid)
		}
	}
	if left := g.renewed(at(2*time.Second), at(7*time.Second)).left(at(7 * time.Second)); left != 3*time.Second {
		t.Errorf("a slow renewal left %v, so it was not counted from when it was sent", left)
	}
	if g.renewed(at(7*time.Second), at(9*time.Second)) != g {
		t.Error("a late answer revived the grant")
	}
}

func TestTheFenceDoesNotWaitForTimers(t *testing.T) {
	term := newTerm(t.Context(), 1)
	defer term.finish()
	term.limit(grant{from: now(), length: time.Hour})
	if err := term.Check(); err != nil {
		t.Fatal(err)
	}
	beforeSuspend := now()
	beforeSuspend.wall -= 2 * time.Hour
	term.grant.Store(&grant{from: beforeSuspend, length: time.Hour})
	if refusal, ok := errors.AsType[*abi.Error](term.Check()); !ok || refusal.Code != abi.CodeTermEnded {
		t.Fatalf("got %v", refusal)
	}
	<-term.Stopping()
	term.extend(now())
	if term.Check() == nil {
		t.Error("the term came back")
	}
}

// simulated is a host whose every step can be delayed for any time.
type simulated struct {
	campaign
	suspended time.Duration // missing from its monotonic clock
	skew      time.Duration
	term      *grant

	phase    int // 0 idle, 1 has read, 2 has sent, 3 was applied
	read     record
	version  int
	act      action
	next     record
	sent     instant
	releases bool
}

type simulation struct {
	time    time.Duration
	lease   record
	version int
	hosts   []*simulated
	terms   int
}

func (s *simulation) clock(h *simulated) instant {
	return instant{monotonic: s.time - h.suspended, wall: time.Hour + s.time + h.skew}
}

func (s *simulation) leads(h *simulated) bool { return h.term != nil && h.term.left(s.clock(h)) > 0 }

func (s *simulation) advance(h *simulated, random *rand.Rand) {
	phase := h.phase
	h.phase = 0
	switch phase {
	case 0:
		h.read, h.version, h.phase = s.lease, s.version, 1
	case 1:
		h.sent = s.clock(h)
		h.releases = random.IntN(20) == 0
		if h.releases {
			var ours bool
			h.next, ours = h.release(h.read)
			if ours {
				h.term, h.phase = nil, 2
			}
			return
		}
		h.act, h.next, _ = h.observe(h.read, h.sent, s.leads(h))
		switch h.act {
		case actResign:
			h.term = nil
		case actAcquire, actRenew:
			h.phase = 2
		case actWait:
		}
	case 2:
		if h.version == s.version {
			s.lease, h.phase = h.next, 3
			s.version++
		}
	case 3:
		h.wrote(h.next, s.clock(h))
		if h.releases {
			return
		}
		g := grant{from: h.sent, length: h.timing.validity()}
		if h.act == actRenew {
			g = h.term.renewed(h.sent, s.clock(h))
		} else {
			s.terms++
		}
		h.term = &g
	}
}

func TestTermsNeverOverlap(t *testing.T) {
	terms := 0
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		s := &simulation{}
		for i, identity := range []string{"a", "b", "b"} {
			s.hosts = append(s.hosts, &simulated{
				campaign: campaign{identity: identity, timing: timing(testLease / time.Duration(i+1))},
				skew:     time.Duration(random.Int64N(int64(time.Minute))),
			})
		}
		for step := range 2000 {
			h := s.hosts[random.IntN(len(s.hosts))]
			s.time += time.Duration(random.Int64N(int64(testLease / 50)))
			switch delay := time.Duration(random.Int64N(int64(2 * testLease))); random.IntN(100) {
			case 0: // everyone is paused
				s.time += delay
			case 1: // one machine is suspended
				s.time += delay
				h.suspended += delay
			case 2, 3, 4: // a request or its answer is lost
				h.phase = 0
			case 5: // the process restarts
				*h = simulated{campaign: campaign{identity: h.identity, timing: h.timing}, skew: h.skew}
			default:
				s.advance(h, random)
			}
			if leaders := slices.DeleteFunc(slices.Clone(s.hosts), func(h *simulated) bool { return !s.leads(h) }); len(leaders) > 1 {
				t.Fatalf("seed %d, step %d: %d hosts lead", seed, step, len(leaders))
			}
		}
		terms += s.terms
	}
	if terms < 3000 {
		t.Errorf("only %d terms began, so the hosts hardly make progress", terms)
	}
}
