package diff

import (
	"math"
	"reflect"

	"github.com/davit-run/davit/host/internal/observe/telemetry"
)

const lastApplied = "kubectl.kubernetes.io/last-applied-configuration"

// masker hides Secret values in the two sides of a change, and still shows which of them differ.
type masker struct {
	// secret says that the object is a Secret. In any other, the values that its writers read are hidden.
	secret    bool
	redactors []*telemetry.Redactor
}

// mask changes its arguments, either of which may be nil, and returns them.
func (m masker) mask(before, after map[string]any) (_, _ map[string]any) {
	if m.secret {
		all := func(string) bool { return true }
		hideIn(member(before, "data"), member(after, "data"), all)
		hideIn(member(member(before, "metadata"), "annotations"), member(member(after, "metadata"), "annotations"), func(key string) bool { return key == lastApplied })
	}
	m.walk(before, after)
	return before, after
}

func member(value map[string]any, key string) map[string]any {
	inner, _ := value[key].(map[string]any)
	return inner
}

func hideIn(before, after map[string]any, hidden func(key string) bool) {
	for key, old := range before {
		if next, both := after[key]; hidden(key) && both {
			before[key], after[key] = stars(old, next)
		} else if hidden(key) {
			before[key] = "***"
		}
	}
	for key := range after {
		if _, both := before[key]; hidden(key) && !both {
			after[key] = "***"
		}
	}
}

func stars(before, after any) (_, _ any) {
	if reflect.DeepEqual(before, after) {
		return "***", "***"
	}
	return "*** (before)", "*** (after)"
}

// walk hides the strings that hold a Secret's value. Their counterpart goes too, since it may be the value before a rotation.
func (m masker) walk(before, after any) (_, _ any) {
	oldText, _ := before.(string)
	nextText, _ := after.(string)
	if m.reveals(oldText) || m.reveals(nextText) {
		return stars(before, after)
	}
	oldMap, _ := before.(map[string]any)
	nextMap, _ := after.(map[string]any)
	for key, old := range oldMap {
		next, both := nextMap[key]
		oldMap[key], next = m.walk(old, next)
		if both {
			nextMap[key] = next
		}
	}
	for key, next := range nextMap {
		if _, both := oldMap[key]; !both {
			_, nextMap[key] = m.walk(nil, next)
		}
	}
	oldList, _ := before.([]any)
	nextList, _ := after.([]any)
	for i := range max(len(oldList), len(nextList)) {
		switch {
		case i >= len(oldList):
			_, nextList[i] = m.walk(nil, nextList[i])
		case i >= len(nextList):
			oldList[i], _ = m.walk(oldList[i], nil)
		default:
			oldList[i], nextList[i] = m.walk(oldList[i], nextList[i])
		}
	}
	return before, after
}

func (m masker) reveals(text string) bool {
	for _, r := range m.redactors {
		if r.Clean(text, math.MaxInt) != text {
			return true
		}
	}
	return false
}
