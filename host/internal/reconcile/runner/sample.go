package runner

import (
	"hash/maphash"
	"maps"
	"math/bits"
	"slices"

	"github.com/davit-run/davit/host/internal/reconcile/queue"
)

// maxSample is the number of keys up to which a sample is exact. Past it, a count is off by about 6%.
const maxSample = 512

var sampleSeed = maphash.MakeSeed()

// sample stands for a set of any number of keys, in bounded memory. It holds the hashes that end in
// at least level zero bits, so each stands for 2^level keys.
type sample struct {
	hashes map[uint64]queue.ID
	level  int
}

func hashOf(id queue.ID) uint64 { return maphash.Comparable(sampleSeed, id) }

// set puts a key into the set, or takes it out.
func (s *sample) set(hash uint64, id queue.ID, member bool) {
	if !member || bits.TrailingZeros64(hash) < s.level {
		delete(s.hashes, hash)
		return
	}
	if s.hashes == nil {
		s.hashes = map[uint64]queue.ID{}
	}
	s.hashes[hash] = id
	if len(s.hashes) > maxSample {
		s.level++
		maps.DeleteFunc(s.hashes, func(hash uint64, _ queue.ID) bool { return bits.TrailingZeros64(hash) < s.level })
	}
}

func (s *sample) count() int { return len(s.hashes) << s.level }

// draw returns up to n keys, chosen evenly from the whole set. It does not return nil.
func (s *sample) draw(n int) []queue.ID {
	ids := []queue.ID{}
	for _, hash := range slices.Sorted(maps.Keys(s.hashes))[:min(n, len(s.hashes))] {
		ids = append(ids, s.hashes[hash])
	}
	return ids
}
