package diff

import (
	"fmt"
	"slices"

	"github.com/davit-run/davit/sdk/internal/rawjson"
	"github.com/davit-run/davit/sdk/internal/shape"
)

// identityKeys are the members by which Kubernetes lists name their items, strongest first.
var identityKeys = []string{"uid", "name", "type", "mountPath", "containerPort", "port", "key", "ip"}

// list returns the whole new list, as a merge patch needs it. An item that was there before is the
// stored one with the edits applied, so that it keeps the members that the Go type lacks.
func (d *Differ) list(e Edit, keys []string) ([]byte, error) {
	stored, before, after := rawjson.Split(e.Stored), rawjson.Split(e.Before), rawjson.Split(e.After)
	if len(stored) != len(before) || slices.EqualFunc(stored, before, rawjson.Equal) {
		return e.After, nil
	}
	origins, sure := match(before, after)
	for i := range before {
		if !sure && !slices.Contains(origins, i) && hasUnseenMembers(stored[i], before[i]) {
			return nil, fmt.Errorf("cannot tell which items of %s were edited and which were replaced, and they have "+
				"fields that the Go type lacks: give the item type its name field, or make one kind of change at a time",
				rawjson.FormatPath(keys...))
		}
	}
	inner := Differ{}
	itemType := shape.Child(e.Type, "")
	for i, from := range origins {
		if from < 0 {
			continue
		}
		patch, err := inner.Patch(Edit{stored[from], before[from], after[i], itemType}, keys...)
		if err != nil {
			return nil, err
		}
		after[i] = stored[from]
		if patch != nil {
			after[i] = rawjson.Merge(stored[from], patch)
		}
	}
	return rawjson.Join(after), nil
}

// match returns, for each item of after, its index in before or -1. sure is false if an item that
// looks new could be an edit of one that looks removed.
func match(before, after [][]byte) (origins []int, sure bool) {
	origins = slices.Repeat([]int{-1}, len(after))
	taken := make([]bool, len(before))
	// pair links free items of equal, non-empty label: first those in the same place, then in order.
	pair := func(label func(item []byte) string) {
		free, labels := map[string][]int{}, make([]string, len(after))
		for i, item := range after {
			labels[i] = label(item)
		}
		for j, item := range before {
			switch l := label(item); {
			case taken[j] || l == "":
			case j < len(after) && origins[j] < 0 && labels[j] == l:
				origins[j], taken[j] = j, true
			default:
				free[l] = append(free[l], j)
			}
		}
		for i, l := range labels {
			if candidates := free[l]; origins[i] < 0 && len(candidates) > 0 {
				origins[i], taken[candidates[0]], free[l] = candidates[0], true, candidates[1:]
			}
		}
	}
	pair(func(item []byte) string { return string(item) })
	pair(identity)

	var removed, added []int
	for j, item := range before {
		if !taken[j] && identity(item) == "" {
			removed = append(removed, j)
		}
	}
	for i, item := range after {
		if origins[i] < 0 && identity(item) == "" {
			added = append(added, i)
		}
	}
	if !slices.Equal(removed, added) {
		return origins, len(removed) == 0 || len(added) == 0
	}
	for _, i := range added {
		origins[i] = i
	}
	return origins, true
}

func identity(item []byte) string {
	for _, key := range identityKeys {
		if value := string(rawjson.Get(item, key)); value != "" && value != `""` && value != "0" && value != "null" {
			return key + "=" + value
		}
	}
	return ""
}

// hasUnseenMembers reports whether stored has members that seen lacks.
func hasUnseenMembers(stored, seen []byte) bool {
	for c := rawjson.Members(stored); c.Next(); {
		if member := rawjson.Get(seen, string(c.Key())); member == nil || hasUnseenMembers(c.Value, member) {
			return true
		}
	}
	for a, b := rawjson.Items(stored), rawjson.Items(seen); a.Next() && b.Next(); {
		if hasUnseenMembers(a.Value, b.Value) {
			return true
		}
	}
	return false
}
