package object

import "k8s.io/apimachinery/pkg/util/resourceversion"

// Version is a resourceVersion. Versions of one resource have an order if they are decimal numbers,
// of any length. Every comparison with another version, or with the empty one, is false.
type Version string

// Ordered reports whether v can be compared.
func (v Version) Ordered() bool { return v.AtLeast(v) }

// AtLeast reports whether v is known to be w or later.
func (v Version) AtLeast(w Version) bool {
	c, ok := v.compare(w)
	return ok && c >= 0
}

// After reports whether v is known to be later than w.
func (v Version) After(w Version) bool {
	c, ok := v.compare(w)
	return ok && c > 0
}

func (v Version) compare(w Version) (int, bool) {
	if v == "" || w == "" {
		return 0, false
	}
	c, err := resourceversion.CompareResourceVersion(string(v), string(w))
	return c, err == nil
}
