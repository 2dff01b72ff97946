package writer

import (
	"sync"
	"time"

	"k8s.io/utils/lru"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/api/object"
)

const (
	// fightTurns is how often plugins must overwrite each other in a row to be in a fight. A write by anyone
	// else, or a gap of fightGap, ends the row.
	fightTurns = 10
	fightGap   = 30 * time.Second
	// The pause of a fighting key starts at minPause and doubles with each turn.
	minPause, maxPause = 250 * time.Millisecond, 16 * time.Second
	warnEvery          = time.Minute
	maxFights          = 4096
)

// Fight is two plugins that keep changing one object, each in answer to the other.
type Fight struct {
	Object abi.Key
	// Other is the plugin whose write was overwritten.
	Other string
	// Pause is how long the writing key should rest.
	Pause time.Duration
	// Warn is set at the start of a fight, and then once a minute.
	Warn bool
}

type fights struct {
	mu      sync.Mutex
	objects *lru.Cache // contested to *exchange
}

type contested struct {
	group, plural, name string
}

type exchange struct {
	plugin string
	// version is what the last write left; it is empty after a delete.
	version    object.Version
	turns      int
	at, warned time.Time
}

func newFights() *fights { return &fights{objects: lru.New(maxFights)} }

// note takes in a write that changed an object from a version to a state, which is nil if it is gone.
func (f *fights) note(j *job, name object.Name, from object.Version, to *object.Object) *Fight {
	if j.edit.Deletes() && j.base != nil {
		from = j.base.Version
	}
	var left object.Version
	if to != nil {
		left = object.Version([]byte(to.Version)) // a copy, which does not keep the object alive
	}
	return f.turn(contested{j.Resource.Group, j.Resource.Plural, name.String()}, j.Author.Plugin, from, left, j.Key, time.Now())
}

func (f *fights) turn(id contested, plugin string, from, to object.Version, key abi.Key, now time.Time) *Fight {
	f.mu.Lock()
	defer f.mu.Unlock()
	cached, ok := f.objects.Get(id)
	if !ok {
		cached = &exchange{}
		f.objects.Add(id, cached)
	}
	x := cached.(*exchange)
	other := x.plugin
	unbroken := now.Sub(x.at) < fightGap && (x.version == from || x.version == "")
	x.plugin, x.version, x.at = plugin, to, now
	if !unbroken {
		x.turns = 0
	}
	if !unbroken || other == plugin {
		return nil
	}
	x.turns++
	if x.turns < fightTurns {
		return nil
	}
	fight := &Fight{Object: key, Other: other, Pause: min(minPause<<min(x.turns-fightTurns, 10), maxPause), Warn: now.Sub(x.warned) >= warnEvery}
	if fight.Warn {
		x.warned = now
	}
	return fight
}
