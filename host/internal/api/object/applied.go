package object

import (
	"hash/maphash"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/davit-run/davit/host/internal/api/fieldpath"
)

// An apply changes nothing if its body has just the fields that its manager owns, with the values that they have. So for
// each Apply entry of managedFields, an Object keeps a hash of the body that would do that. Where the entry and the object
// leave any doubt, it keeps none.

// maxPairs bounds the comparisons that match a list's items with their entries.
const maxPairs = 10_000

var appliedSeed = maphash.MakeSeed()

// Applied reports whether an apply of body, which is JSON, is known to change nothing.
func (o *Object) Applied(manager, subresource, body string) bool {
	if len(o.applied) == 0 {
		return false
	}
	// The API server keeps no record of what names the object.
	sum := sumMembers(gjson.Parse(body), func(key string, value gjson.Result) (uint64, bool) {
		if key != "metadata" {
			return sumOf(value), key != "apiVersion" && key != "kind"
		}
		meta := sumMembers(value, func(key string, value gjson.Result) (uint64, bool) {
			return sumOf(value), !slices.Contains([]string{"name", "namespace", "uid", "resourceVersion", "creationTimestamp"}, key)
		})
		return meta, meta != 0
	})
	return slices.Contains(o.applied, sign(manager, subresource, o.Type.APIVersion, sum))
}

func sign(manager, subresource, apiVersion string, sum uint64) uint64 {
	return mix(manager+" "+subresource+" "+apiVersion, sum)
}

func mix(text string, sum uint64) uint64 {
	return maphash.Comparable(appliedSeed, struct {
		text string
		sum  uint64
	}{text, sum})
}

// sumOf hashes a value, whatever the order of its keys and the escapes in its strings.
func sumOf(value gjson.Result) (sum uint64) {
	switch {
	case value.IsObject():
		return sumMembers(value, func(_ string, member gjson.Result) (uint64, bool) { return sumOf(member), true })
	case value.IsArray():
		for _, item := range value.Array() {
			sum = nextItem(sum, sumOf(item))
		}
		return mix("]", sum)
	case value.Type == gjson.String:
		return mix(value.Str, 1)
	}
	return mix(value.Raw, 2)
}

func nextItem(sum, item uint64) uint64 { return mix(",", sum) + item }

// sumMembers adds up the members that count. It gives 0 for none.
func sumMembers(object gjson.Result, sumOf func(key string, value gjson.Result) (sum uint64, counts bool)) (total uint64) {
	object.ForEach(func(key, value gjson.Result) bool {
		if sum, counts := sumOf(key.Str, value); counts {
			total += mix(key.Str, mix(":", sum))
		}
		return true
	})
	return total
}

// appliedSums returns the hash of each Apply entry that leaves no doubt.
func appliedSums(root, managed gjson.Result) (sums []uint64) {
	if !strings.Contains(managed.Raw, `"Apply"`) {
		return nil
	}
	entries := managed.Array()
	for i, entry := range entries {
		if entry.Get("operation").Str != "Apply" {
			continue
		}
		x := extraction{others: slices.Delete(slices.Clone(entries), i, i+1)}
		sum := x.owned(root, entry.Get("fieldsV1"), []string{"fieldsV1"})
		if !x.doubt {
			sums = append(sums, sign(entry.Get("manager").Str, entry.Get("subresource").Str, entry.Get("apiVersion").Str, sum))
		}
	}
	return sums
}

// extraction follows one entry through an object.
type extraction struct {
	others []gjson.Result
	doubt  bool
}

type ownedPart struct {
	key    string // f:NAME for a member, k:KEYS for an item of a keyed list, v:VALUE for one of a set
	fields gjson.Result
}

func partsOf(fields gjson.Result) (parts []ownedPart) {
	fields.ForEach(func(key, inner gjson.Result) bool {
		if key.Str != "." {
			parts = append(parts, ownedPart{key.Str, inner})
		}
		return true
	})
	return parts
}

// owned is sumOf for the parts of a value that fields names. path leads to fields within the entry.
func (x *extraction) owned(value, fields gjson.Result, path []string) (sum uint64) {
	switch parts := partsOf(fields); {
	case parts == nil:
		x.doubt = x.doubt || !value.Exists() || value.Type == gjson.JSON && x.hasOwnedParts(path)
		return sumOf(value)
	case value.IsArray():
		return x.ownedItems(value.Array(), parts, path)
	default:
		members := value.Map()
		for _, part := range parts {
			name, isMember := strings.CutPrefix(part.key, "f:")
			x.doubt = x.doubt || !isMember
			sum += mix(name, mix(":", x.owned(members[name], part.fields, append(path, part.key))))
		}
		return sum
	}
}

// hasOwnedParts reports whether another manager owns a part of a value, which is therefore not atomic.
func (x *extraction) hasOwnedParts(path []string) bool {
	return slices.ContainsFunc(x.others, func(fields gjson.Result) bool {
		for _, key := range path {
			fields = fieldpath.Member(fields, key)
		}
		return partsOf(fields) != nil
	})
}

func (x *extraction) ownedItems(items []gjson.Result, parts []ownedPart, path []string) (sum uint64) {
	if len(items)*len(parts) > maxPairs {
		x.doubt = true
		return 0
	}
	matched := make([]int, len(parts))
	for _, item := range items {
		if i := slices.IndexFunc(parts, func(p ownedPart) bool { return p.names(item) }); i >= 0 {
			matched[i]++
			sum = nextItem(sum, x.owned(item, parts[i].fields, append(path, parts[i].key)))
		}
	}
	x.doubt = x.doubt || slices.ContainsFunc(matched, func(n int) bool { return n != 1 })
	return mix("]", sum)
}

func (p ownedPart) names(item gjson.Result) (match bool) {
	switch kind, text, _ := strings.Cut(p.key, ":"); kind {
	case "v":
		return sumOf(gjson.Parse(text)) == sumOf(item)
	case "k":
		gjson.Parse(text).ForEach(func(key, value gjson.Result) bool {
			match = sumOf(fieldpath.Member(item, key.Str)) == sumOf(value)
			return match
		})
	}
	return match
}
