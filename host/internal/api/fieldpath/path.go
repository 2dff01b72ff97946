// Package fieldpath parses the paths that plugins give for fields, changes and indexes, and follows
// them through JSON text without decoding it.
package fieldpath

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"
)

// Limits on what a plugin may ask for.
const (
	MaxLength = 512 // bytes in a path
	MaxSteps  = 32  // keys and [*] in a path
	MaxPaths  = 512 // paths in one list
)

// Path leads from the root of a document to values in it.
type Path struct {
	text  string
	steps []step
}

type step struct {
	key  string
	each bool // every item of a list
}

// Parse reads a path such as spec.containers[*].image or metadata.labels["a.b/c"].
func Parse(text string) (Path, error) {
	if len(text) > MaxLength {
		return Path{}, fmt.Errorf("path %.40q... is longer than %d bytes", text, MaxLength)
	}
	p := Path{text: text}
	for rest := text; rest != "" || len(p.steps) == 0; {
		s, tail, err := next(rest, len(p.steps) == 0)
		if err != nil {
			return Path{}, fmt.Errorf("path %q, at byte %d: %w", text, len(text)-len(rest), err)
		}
		if len(p.steps) == MaxSteps {
			return Path{}, fmt.Errorf("path %q has more than %d steps", text, MaxSteps)
		}
		p.steps, rest = append(p.steps, s), tail
	}
	return p, nil
}

// ParseAll parses a list of paths.
func ParseAll(texts []string) ([]Path, error) {
	if len(texts) > MaxPaths {
		return nil, fmt.Errorf("%d paths are more than the limit of %d", len(texts), MaxPaths)
	}
	paths := make([]Path, len(texts))
	for i, text := range texts {
		var err error
		if paths[i], err = Parse(text); err != nil {
			return nil, err
		}
	}
	return paths, nil
}

var errSyntax = errors.New(`want a key, as in spec.replicas, metadata.labels["a.b/c"] or spec.ports[*].port`)

func next(s string, first bool) (step, string, error) {
	if rest, ok := strings.CutPrefix(s, "[*]"); ok && !first {
		return step{each: true}, rest, nil
	}
	if strings.HasPrefix(s, `["`) {
		var key string
		dec := json.NewDecoder(strings.NewReader(s[1:]))
		if dec.Decode(&key) != nil {
			return step{}, "", errSyntax
		}
		rest, ok := strings.CutPrefix(s[1+dec.InputOffset():], "]")
		if !ok {
			return step{}, "", errSyntax
		}
		return step{key: key}, rest, nil
	}
	s, dotted := strings.CutPrefix(s, ".")
	rest := strings.TrimLeftFunc(s, plain)
	if dotted == first || len(rest) == len(s) {
		return step{}, "", errSyntax
	}
	return step{key: s[:len(s)-len(rest)]}, rest, nil
}

func plain(r rune) bool {
	return r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' || r == '-' || r == '_' || r == '/'
}

// String returns the path as it was written.
func (p Path) String() string { return p.text }

// Under returns the rest of a path that starts with key.
func (p Path) Under(key string) (Path, bool) {
	if len(p.steps) == 0 || p.steps[0].key != key {
		return p, false
	}
	return Path{text: p.text, steps: p.steps[1:]}, true
}

// Visit calls found for each value at the path, and for a list that the path runs into without [*].
// Where an item of a list lacks the value, found gets a Result that does not exist, so that a value
// moving from one item to another shows as a change.
func (p Path) Visit(doc string, found func(gjson.Result)) {
	visit(gjson.Parse(doc), p.steps, found)
}

func visit(v gjson.Result, steps []step, found func(gjson.Result)) {
	for i, s := range steps {
		if v.IsArray() {
			if !s.each {
				break
			}
			v.ForEach(func(_, item gjson.Result) bool {
				visit(item, steps[i+1:], found)
				return true
			})
			return
		}
		if s.each {
			return
		}
		v = Member(v, s.key)
	}
	found(v)
}

// Member returns the value of a key in an object. Unlike in gjson's own paths, no character is special.
func Member(object gjson.Result, key string) (value gjson.Result) {
	if object.IsObject() {
		object.ForEach(func(k, v gjson.Result) bool {
			if k.Str == key {
				value = v
			}
			return k.Str != key
		})
	}
	return value
}
