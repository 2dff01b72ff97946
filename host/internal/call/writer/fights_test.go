package writer

import (
	"fmt"
	"testing"
	"time"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/api/object"
)

func TestOnlyAnUnbrokenExchangeIsAFight(t *testing.T) {
	for name, c := range map[string]struct {
		plugins []string
		gap     time.Duration
		foreign int // versions that someone else makes between two writes
		want    bool
	}{
		"two plugins in turn":         {[]string{"a", "b"}, time.Second, 0, true},
		"one plugin":                  {[]string{"a"}, time.Second, 0, false},
		"in answer to a user":         {[]string{"a", "b"}, time.Second, 1, false},
		"with long pauses in between": {[]string{"a", "b"}, fightGap, 0, false},
	} {
		f, now, version := newFights(), time.Now(), 1
		var last *Fight
		warnings := 0
		for i := range 3 * fightTurns {
			now, version = now.Add(c.gap), version+1+c.foreign
			last = f.turn(contested{}, c.plugins[i%len(c.plugins)], object.Version(fmt.Sprint(version-1)), object.Version(fmt.Sprint(version)), abi.Key{}, now)
			if last != nil && last.Warn {
				warnings++
			}
		}
		if (last != nil) != c.want || c.want && (last.Pause != maxPause || warnings != 1) {
			t.Errorf("%s: %+v after %d warnings", name, last, warnings)
		}
	}
}
