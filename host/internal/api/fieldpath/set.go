package fieldpath

import (
	"fmt"

	"github.com/tidwall/gjson"
)

// Set is a tree of the paths to copy from a document. A nil Set copies everything.
type Set map[string]Set

// NewSet returns the Set of the given paths, or nil if there are none.
func NewSet(paths []Path) (Set, error) {
	if len(paths) == 0 {
		return nil, nil
	}
	root := Set{}
	for _, p := range paths {
		for _, s := range p.steps {
			if s.each {
				return nil, fmt.Errorf("path %q: lists are copied whole, so end the path before [*]", p.text)
			}
		}
		root.add(p.steps)
	}
	return root, nil
}

func (s Set) add(steps []step) {
	key := steps[0].key
	child, present := s[key]
	switch {
	case len(steps) == 1:
		s[key] = nil
	case !present:
		s[key] = Set{}
		s[key].add(steps[1:])
	case child != nil:
		child.add(steps[1:])
	}
}

// Append appends the chosen parts of a JSON value to dst.
func (s Set) Append(dst []byte, value string) []byte {
	if s == nil || value == "" || value[0] != '{' {
		return append(dst, value...)
	}
	return append(s.AppendMembers(append(dst, '{'), value), '}')
}

// AppendMembers appends the chosen members of a JSON object to dst, which ends inside an open object.
func (s Set) AppendMembers(dst []byte, object string) []byte {
	wanted := len(s)
	gjson.Parse(object).ForEach(func(k, v gjson.Result) bool {
		child, ok := s[k.Str]
		if !ok {
			return true
		}
		if dst[len(dst)-1] != '{' {
			dst = append(dst, ',')
		}
		dst = child.Append(append(append(dst, k.Raw...), ':'), v.Raw)
		wanted--
		return wanted > 0
	})
	return dst
}
