package main

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

var units = map[byte]time.Duration{'s': time.Second, 'm': time.Minute, 'h': time.Hour, 'd': 24 * time.Hour, 'w': 7 * 24 * time.Hour}

var (
	errTTLSyntax  = errors.New("write whole numbers with the units w, d, h, m and s, such as 90s, 2w or 1d12h, or the word forever")
	errTTLRange   = errors.New("it is longer than 292 years; write forever to keep the object")
	errTimeSyntax = errors.New("write a time such as 2030-01-31T18:00:00+01:00, or in UTC 2030-01-31T17:00 or 2030-01-31")
)

// expiry returns the earlier of the times that the annotations give, and the annotation that gives it.
// The time is zero for an object that is kept.
func (o *object) expiry() (at time.Time, annotation string, err error) {
	ttl, expires := o.Metadata.Annotations.TTL, o.Metadata.Annotations.Expires
	if o.inherited() || ttl != nil && *ttl == "forever" {
		return time.Time{}, "", nil
	}
	if ttl != nil {
		annotation = fmt.Sprintf("%s=%.64q", ttlAnnotation, *ttl)
		d, err := parseTTL(*ttl)
		if err != nil {
			return time.Time{}, annotation, err
		}
		if created := o.Metadata.CreationTimestamp; !created.IsZero() {
			at = created.Add(d)
		}
	}
	if expires != nil {
		if t, err := parseTime(*expires); err != nil || at.IsZero() || t.Before(at) {
			return t, fmt.Sprintf("%s=%.64q", expiresAnnotation, *expires), err
		}
	}
	return at, annotation, nil
}

// inherited reports whether Kubernetes copies the annotations of the object's owner onto it. It never removes
// them, so they say nothing of what anyone wants for this object.
func (o *object) inherited() bool {
	ownedBy := func(kind string) bool { return slices.Contains(o.Metadata.Owners, owner{kind}) }
	switch o.APIVersion + " " + o.Kind {
	case "apps/v1 ReplicaSet":
		return ownedBy("Deployment") || o.Metadata.Annotations.Revision != "" // the latter outlasts the owner
	case "apps/v1 ControllerRevision":
		return true
	case "discovery.k8s.io/v1 EndpointSlice":
		return ownedBy("Endpoints")
	}
	return false
}

// parseTime refuses the times that programs write for one that is not set.
func parseTime(text string) (time.Time, error) {
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.Parse(layout, text); err == nil && t.Year() > 1970 {
			return t, nil
		}
	}
	return time.Time{}, errTimeSyntax
}

// parseTTL is strict, because a guess could delete an object early. Even a bare 0 is refused: it
// often means "never".
func parseTTL(text string) (time.Duration, error) {
	var total time.Duration
	for {
		digits := len(text) - len(strings.TrimLeft(text, "0123456789"))
		if digits == 0 || digits == len(text) || units[text[digits]] == 0 {
			return 0, errTTLSyntax
		}
		unit := units[text[digits]]
		n, err := strconv.ParseInt(text[:digits], 10, 64)
		if err != nil || n > int64((math.MaxInt64-total)/unit) {
			return 0, errTTLRange
		}
		total, text = total+time.Duration(n)*unit, text[digits+1:]
		if text == "" {
			return total, nil
		}
	}
}
