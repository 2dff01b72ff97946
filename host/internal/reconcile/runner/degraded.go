package runner

import (
	"fmt"
	"strings"
)

// minFailures keeps a conflict or two on a plugin's only key from making it degraded.
const minFailures = 5

// health is how the keys of a plugin stand.
type health struct {
	// sound counts the keys whose last reconcile succeeded, or that are yet to have their first.
	sound, failing int
	// failures sums the failures in a row of the failing keys, and names has some of those keys.
	failures  int
	names     []string
	lastError string
}

// degraded says why a plugin is, or returns "". It is when at least half of its keys fail.
func (h health) degraded() string {
	if h.failing < h.sound || h.failures < minFailures {
		return ""
	}
	return fmt.Sprintf("%d of %d keys fail, such as %s; the last error: %s", h.failing, h.failing+h.sound, strings.Join(h.names[:min(len(h.names), 3)], ", "), h.lastError)
}
