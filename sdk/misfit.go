package sdk

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/davit-run/davit/sdk/internal/rawjson"
	"github.com/davit-run/davit/sdk/internal/shape"
)

// misfits describes the values of an object that its Go type cannot hold.
type misfits []string

// drop returns text with null in place of each such value.
func (m *misfits) drop(text []byte, t reflect.Type, path string) []byte {
	err := decode(text, reflect.New(t).Interface())
	if err == nil {
		return text
	}
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	switch item := shape.Child(t, ""); {
	case rawjson.IsObject(text) && shape.Open(t):
		var kept rawjson.Builder
		for c := rawjson.Members(text); c.Next(); {
			key, value := string(c.Key()), c.Value
			if child := shape.Child(t, key); child != nil {
				value = m.drop(value, child, strings.TrimPrefix(path+"."+key, "."))
			}
			kept.Add(key, value)
		}
		return kept.Bytes()
	case rawjson.IsList(text) && item != nil && t.Kind() != reflect.Map:
		items := rawjson.Split(text)
		for i := range items {
			items[i] = m.drop(items[i], item, fmt.Sprintf("%s[%d]", path, i))
		}
		return rawjson.Join(items)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		*m = append(*m, path+" must be "+describeType(wrong.Type))
	} else if t == reflect.TypeFor[time.Time]() {
		*m = append(*m, path+" must be "+describeType(t))
	} else {
		*m = append(*m, fmt.Sprintf("%s: %v", path, err))
	}
	return []byte("null")
}

// explainMisfit names the fields behind an error of decoding, which encoding/json does not do for every type.
func explainMisfit(text []byte, t reflect.Type, err error) error {
	var found misfits
	if shape.Open(t) {
		found.drop(text, t, "")
	}
	if found == nil {
		return err
	}
	return misfitError{strings.Join(found, "; "), err}
}

type misfitError struct {
	text  string
	cause error
}

func (e misfitError) Error() string { return e.text }
func (e misfitError) Unwrap() error { return e.cause }

// loadReadable loads a controller's object with zeros in the fields that cannot be decoded.
func (s *session) loadReadable(c *controller, text []byte) (tracked, error) {
	readable := new(misfits).drop(text, c.layout.typ, "")
	return s.loadRecord(c.fresh(), &record{text: readable, id: identify(text), fields: c.fields, layout: c.layout})
}
