package host

import (
	"errors"
	"testing"
	"time"
)

func TestReadinessWaitsForTheClusterButNotForEverForAPlugin(t *testing.T) {
	var r readiness
	cold, late := errors.New("cold"), time.Now().Add(2*warmUpLimit)
	if r.check(late, cold) == nil {
		t.Error("ready with no cluster")
	}
	r.begin()
	if r.check(time.Now(), cold) == nil {
		t.Error("ready while a plugin loads")
	}
	if err := r.check(late, cold); err != nil {
		t.Errorf("still not ready after the limit: %v", err)
	}
	if err := r.check(time.Now(), cold); err != nil {
		t.Errorf("a reload took readiness away: %v", err)
	}
}
