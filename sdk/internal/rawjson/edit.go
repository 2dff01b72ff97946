package rawjson

import (
	"bytes"
	"slices"
)

// Builder writes an object member by member. The zero value is an empty object.
type Builder struct{ text []byte }

// Add appends a member.
func (b *Builder) Add(key string, value []byte) {
	separator := byte(',')
	if b.text == nil {
		separator = '{'
	}
	b.text = slices.Grow(b.text, len(key)+len(value)+5)
	b.text = append(AppendString(append(b.text, separator), key), ':')
	b.text = append(b.text, value...)
}

// Empty reports whether no member was added.
func (b *Builder) Empty() bool { return b.text == nil }

// Bytes ends the object and returns it.
func (b *Builder) Bytes() []byte {
	if b.Empty() {
		return []byte("{}")
	}
	return append(b.text, '}')
}

// Join returns the list of items.
func Join(items [][]byte) []byte {
	return slices.Concat([]byte("["), bytes.Join(items, []byte(",")), []byte("]"))
}

// AppendString appends s as a JSON string.
func AppendString(dst []byte, s string) []byte {
	const hex = "0123456789abcdef"
	dst = append(dst, '"')
	start := 0
	for i := range len(s) {
		if c := s[i]; c == '"' || c == '\\' {
			dst, start = append(append(dst, s[start:i]...), '\\', c), i+1
		} else if c < ' ' {
			dst, start = append(append(dst, s[start:i]...), '\\', 'u', '0', '0', hex[c>>4], hex[c&15]), i+1
		}
	}
	return append(append(dst, s[start:]...), '"')
}

// Set returns a copy of data with value at keys, making objects on the way. A nil value removes the member.
func Set(data, value []byte, keys ...string) []byte {
	if len(keys) == 0 {
		return value
	}
	if value == nil && Get(data, keys...) == nil {
		return data
	}
	b := Builder{}
	found := false
	for c := Members(data); c.Next(); {
		key, member := string(c.Key()), c.Value
		if key == keys[0] {
			member, found = Set(member, value, keys[1:]...), true
		}
		if member != nil {
			b.Add(key, member)
		}
	}
	if !found {
		b.Add(keys[0], Set(nil, value, keys[1:]...))
	}
	return b.Bytes()
}

// Map returns the members of an object by name.
func Map(data []byte) map[string][]byte {
	members := map[string][]byte{}
	for c := Members(data); c.Next(); {
		members[string(c.Key())] = c.Value
	}
	return members
}

// Merge returns data with a merge patch (RFC 7386) applied.
func Merge(data, patch []byte) []byte {
	if !IsObject(patch) {
		return patch
	}
	var b Builder
	changes := Map(patch)
	for c := Members(data); c.Next(); {
		key := string(c.Key())
		if change, ok := changes[key]; !ok {
			b.Add(key, c.Value)
		} else if !IsNull(change) {
			b.Add(key, Merge(c.Value, change))
		}
		delete(changes, key)
	}
	for c := Members(patch); c.Next(); {
		if key := string(c.Key()); !IsNull(changes[key]) {
			b.Add(key, Merge(nil, c.Value))
		}
	}
	return b.Bytes()
}

// Equal reports whether two values are the same but for order of members, white space and escapes.
// Numbers are compared as text.
func Equal(a, b []byte) bool {
	switch {
	case bytes.Equal(a, b):
		return true
	case len(a) == 0 || len(b) == 0 || a[0] != b[0]:
		return false
	case a[0] == '"':
		return bytes.Equal(unquote(a), unquote(b))
	case a[0] == '[':
		return slices.EqualFunc(Split(a), Split(b), Equal)
	case a[0] == '{':
		left, right := Map(a), Map(b)
		for key, value := range left {
			if !Equal(value, right[key]) {
				return false
			}
		}
		return len(left) == len(right)
	}
	return false
}
