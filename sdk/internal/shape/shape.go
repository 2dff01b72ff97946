// Package shape finds out which parts of a JSON object a Go type holds.
package shape

import (
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/davit-run/davit/sdk/internal/rawjson"
)

// A type with more leaves than maxPaths is described by shorter paths: by then, cutting the object
// costs the host more than it saves the guest.
const (
	maxPaths = 32
	maxDepth = 6
)

// Field is a member of a struct as encoding/json sees it.
type Field struct {
	Key    string
	Index  []int
	Type   reflect.Type
	tagged bool
}

// Members returns the fields of a struct, followed by those of the structs that it embeds without a name.
func Members(t reflect.Type) []Field { return members(t, nil) }

func members(t reflect.Type, index []int) []Field {
	var own, embedded []Field
	for i := range t.NumField() {
		f := t.Field(i)
		tag := f.Tag.Get("json")
		key, _, _ := strings.Cut(tag, ",")
		at := append(slices.Clip(index), i)
		promoted := f.Anonymous && deref(f.Type).Kind() == reflect.Struct
		switch {
		case tag == "-" || !f.IsExported() && !promoted:
		case key != "":
			own = append(own, Field{key, at, f.Type, true})
		case !promoted:
			own = append(own, Field{f.Name, at, f.Type, false})
		case len(at) < maxDepth:
			embedded = append(embedded, members(deref(f.Type), at)...)
		}
	}
	return append(own, embedded...)
}

// Child returns the type of an object's member, or with any key that of a list's items. It returns
// nil if t is nil or does not tell.
func Child(t reflect.Type, key string) reflect.Type {
	if t == nil || opaque(deref(t)) {
		return nil
	}
	t = deref(t)
	switch t.Kind() {
	case reflect.Map, reflect.Slice, reflect.Array:
		return t.Elem()
	case reflect.Struct:
		for _, f := range Members(t) {
			if f.Key == key {
				return f.Type
			}
		}
	}
	return nil
}

// Open reports whether t is a struct or map that encoding/json fills member by member.
func Open(t reflect.Type) bool {
	return t != nil && (t.Kind() == reflect.Struct || t.Kind() == reflect.Map) && !opaque(t)
}

// Paths returns paths that cover all that t can hold, or nil if it can hold anything. meta is the
// type of metadata, which gets one path.
func Paths(t, meta reflect.Type) ([]string, error) {
	if t.Kind() != reflect.Struct || opaque(t) {
		return nil, nil
	}
	for f := range t.Fields() {
		if f.Anonymous && f.Type == meta && f.Tag.Get("json") == "" {
			return nil, fmt.Errorf("%s: %s has no JSON name: embed it with the tag `json:\"metadata\"`", t, meta)
		}
	}
	for depth := maxDepth; ; depth-- {
		w := walker{root: t, meta: meta, depth: depth}
		if err := w.walk(t, nil); err != nil {
			return nil, err
		}
		if len(w.paths) == 0 {
			return []string{"metadata.name"}, nil
		}
		if len(w.paths) <= maxPaths || depth == 1 {
			return w.paths, nil
		}
	}
}

type walker struct {
	root, meta reflect.Type
	depth      int
	paths      []string
}

func (w *walker) walk(t reflect.Type, keys []string) error {
	for _, f := range Members(t) {
		at := append(slices.Clip(keys), f.Key)
		if !f.tagged {
			return fmt.Errorf("%s: field %s has no JSON name: add a tag such as `json:\"%s\"`, or `json:\"-\"`",
				w.root, strings.Join(at, "."), strings.ToLower(f.Key[:1])+f.Key[1:])
		}
		if len(keys) == 0 && (f.Key == "apiVersion" || f.Key == "kind") {
			continue
		}
		// What a pointer leads to is copied whole, or {"other":1} and no value would both become nil.
		if f.Type.Kind() == reflect.Struct && f.Type != w.meta && !opaque(f.Type) && len(at) < w.depth {
			if err := w.walk(f.Type, at); err != nil {
				return err
			}
		} else if path := rawjson.FormatPath(at...); !slices.Contains(w.paths, path) {
			w.paths = append(w.paths, path)
		}
		if len(w.paths) > maxPaths && w.depth > 1 {
			break
		}
	}
	return nil
}

func opaque(t reflect.Type) bool {
	p := reflect.PointerTo(t)
	return p.Implements(reflect.TypeFor[json.Unmarshaler]()) || p.Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

func deref(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}
