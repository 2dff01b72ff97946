// Package diff turns the edits to a Go value into a merge patch that leaves alone all that the
// value's type does not hold.
package diff

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/davit-run/davit/sdk/internal/rawjson"
	"github.com/davit-run/davit/sdk/internal/shape"
)

// Edit holds three texts of one value.
type Edit struct {
	Stored []byte       // as the host sent it
	Before []byte       // Stored after a round trip through Type
	After  []byte       // the edited Go value
	Type   reflect.Type // nil if the Go value holds any JSON
}

// Differ computes one patch.
type Differ struct {
	// Fields lists the paths to which the stored object was cut. Empty means that it is whole.
	Fields []string
	// Zeros adds each 0 and false that is not stored, although it was not edited.
	Zeros bool
	// NeedsVersion is set once the patch could undo another party's concurrent edit, and so must be
	// sent with a version precondition.
	NeedsVersion bool
}

// Patch returns the merge patch for the value at keys, or nil if nothing changed.
func (d *Differ) Patch(e Edit, keys ...string) ([]byte, error) {
	switch {
	case bytes.Equal(e.Before, e.After) && !d.Zeros:
		return nil, nil
	case rawjson.IsNull(e.After):
		if rawjson.IsNull(e.Before) || rawjson.IsNull(e.Stored) {
			return nil, nil
		}
		// An emptied map or struct vanishes under omitempty, but only its known members were removed.
		if rawjson.IsObject(e.Before) && shape.Open(e.Type) {
			return d.object(e, keys)
		}
		d.NeedsVersion = d.NeedsVersion || rawjson.IsList(e.Before) || rawjson.IsObject(e.Before)
		return []byte("null"), nil
	case rawjson.IsObject(e.After):
		patch, err := d.object(e, keys)
		if patch == nil && !rawjson.IsObject(e.Before) {
			patch = []byte("{}")
		}
		return patch, err
	case rawjson.Equal(e.Before, e.After):
		zero := string(e.After) == "0" || string(e.After) == "false"
		if d.Zeros && zero && e.Stored == nil && Covers(d.Fields, rawjson.FormatPath(keys...)) {
			d.NeedsVersion = true
			return e.After, nil
		}
		return nil, nil
	case rawjson.IsList(e.After):
		if path := rawjson.FormatPath(keys...); !Covers(d.Fields, path) {
			return nil, fmt.Errorf("the list %s was not read, so writing it would erase its items: add it to sdk.Fields", path)
		}
		d.NeedsVersion = true
		return d.list(e, keys)
	}
	return e.After, nil
}

func (d *Differ) object(e Edit, keys []string) ([]byte, error) {
	var patch rawjson.Builder
	stored, before := rawjson.Map(e.Stored), rawjson.Map(e.Before)
	member := func(key string, after []byte) error {
		edit := Edit{Stored: stored[key], Before: before[key], After: after}
		delete(before, key)
		if edit.Before != nil && (d.Zeros && rawjson.IsObject(after) || !bytes.Equal(edit.Before, after)) {
			edit.Type = shape.Child(e.Type, key)
		}
		change, err := d.Patch(edit, append(keys, key)...)
		if change != nil {
			patch.Add(key, change)
		}
		return err
	}
	for c := rawjson.Members(e.After); c.Next(); {
		if err := member(string(c.Key()), c.Value); err != nil {
			return nil, err
		}
	}
	for c := rawjson.Members(e.Before); len(before) > 0 && c.Next(); {
		if key := string(c.Key()); before[key] != nil {
			if err := member(key, nil); err != nil {
				return nil, err
			}
		}
	}
	if patch.Empty() {
		return nil, nil
	}
	return patch.Bytes(), nil
}

// Covers reports whether an object that was cut to fields holds all of path.
func Covers(fields []string, path string) bool {
	return len(fields) == 0 || slices.ContainsFunc(fields, func(field string) bool {
		rest, ok := strings.CutPrefix(path, field)
		return ok && (rest == "" || rest[0] == '.' || rest[0] == '[')
	})
}
