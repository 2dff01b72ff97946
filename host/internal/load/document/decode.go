package document

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// JSON returns the document as JSON. Numbers keep their digits.
func (d Document) JSON() (json.RawMessage, error) { return d.JSONFor(rawType) }

// JSONFor is like JSON, for a struct of type t with json tags. It refuses a key that the struct lacks,
// and a value of the wrong type.
func (d Document) JSONFor(t reflect.Type) ([]byte, error) {
	c := converter{doc: d}
	err := c.value(d.root, t, "", 0)
	return c.out, err
}

// rawType accepts any value, such as a plugin's config. Errors name no key inside one, since it may be a secret.
var rawType = reflect.TypeFor[json.RawMessage]()

// converter writes YAML nodes as JSON, and checks them against the Go type that will receive them.
type converter struct {
	doc    Document
	out    []byte
	merged int // keys visited through "<<"; nested merges can take exponential time and add no output
}

func (c *converter) fail(node *yaml.Node, field, format string, args ...any) error {
	return c.doc.errorAt(node.Line, field, fmt.Sprintf(format, args...))
}

func (c *converter) checkLimits(node *yaml.Node, field string, depth int) error {
	if depth > MaxDepth {
		return c.fail(node, field, "nested more than %d levels deep; flatten it", MaxDepth)
	}
	if len(c.out) > MaxSize || c.merged > MaxSize/64 {
		return c.fail(node, field, "too large once its aliases are expanded; the limit is %d MiB", MaxSize>>20)
	}
	return nil
}

func (c *converter) value(node *yaml.Node, t reflect.Type, field string, depth int) error {
	if err := c.checkLimits(node, field, depth); err != nil {
		return err
	}
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	node = resolve(node)
	switch {
	case node.Kind == yaml.MappingNode && (t == rawType || isObject(t)):
		return c.object(node, t, field, depth)
	case node.Kind == yaml.SequenceNode && t.Kind() == reflect.Slice:
		return c.list(node, t, field, depth)
	case node.Kind == yaml.ScalarNode:
		data, problem := scalar(node, t)
		if problem != "" {
			return c.fail(node, field, "%s", problem)
		}
		c.out = append(c.out, data...)
		return nil
	}
	return c.fail(node, field, "%s", mismatch(node, t))
}

func (c *converter) list(node *yaml.Node, t reflect.Type, field string, depth int) error {
	c.out = append(c.out, '[')
	for i, item := range node.Content {
		if i > 0 {
			c.out = append(c.out, ',')
		}
		itemType, itemField := t, field
		if t != rawType {
			itemType, itemField = t.Elem(), fmt.Sprintf("%s[%d]", field, i)
			if isNull(item) {
				return c.fail(item, itemField, `is empty; remove it, or write "" for an empty string`)
			}
		}
		if err := c.value(item, itemType, itemField, depth+1); err != nil {
			return err
		}
	}
	c.out = append(c.out, ']')
	return nil
}

func (c *converter) object(node *yaml.Node, t reflect.Type, field string, depth int) error {
	entries, err := c.entries(node, field, depth)
	if err != nil {
		return err
	}
	c.out = append(c.out, '{')
	for i, entry := range entries {
		if i > 0 {
			c.out = append(c.out, ',')
		}
		valueType, valueField := t, field
		if t != rawType {
			valueField = strings.TrimPrefix(field+"."+Printable(entry.key.Value), ".")
			var known []string
			valueType, known = member(t, entry.key.Value)
			if valueType == nil {
				return c.fail(entry.key, valueField, "unknown key; %s", Suggest(entry.key.Value, known))
			}
		}
		key, _ := json.Marshal(entry.key.Value) // a string cannot fail
		c.out = append(append(c.out, key...), ':')
		if err := c.value(entry.value, valueType, valueField, depth+1); err != nil {
			return err
		}
	}
	c.out = append(c.out, '}')
	return nil
}

type entry struct{ key, value *yaml.Node }

// entries returns a mapping's keys and values, with those that it takes from others through "<<".
func (c *converter) entries(node *yaml.Node, field string, depth int) ([]entry, error) {
	if err := c.checkLimits(node, field, depth); err != nil {
		return nil, err
	}
	var entries []entry
	var bases []*yaml.Node
	lines := map[string]int{}
	for pair := range slices.Chunk(node.Content, 2) {
		key, value := resolve(pair[0]), resolve(pair[1])
		first, twice := lines[key.Value]
		switch {
		case key.Kind != yaml.ScalarNode:
			return nil, c.fail(key, field, "a key must be text; if this is a {{template}}, render it first")
		case key.ShortTag() == "!!merge" && value.Kind == yaml.SequenceNode:
			bases = append(bases, value.Content...)
		case key.ShortTag() == "!!merge":
			bases = append(bases, value)
		case twice:
			return nil, c.fail(key, field, "the key %s is already set on line %d; remove one, or put --- between two documents", Printable(key.Value), first)
		default:
			lines[key.Value] = key.Line
			entries = append(entries, entry{key, value})
		}
	}
	for _, base := range bases {
		base = resolve(base)
		if base.Kind != yaml.MappingNode {
			return nil, c.fail(base, field, "<< must name an object")
		}
		inherited, err := c.entries(base, field, depth+1)
		if err != nil {
			return nil, err
		}
		c.merged += 1 + len(inherited)
		for _, e := range inherited {
			if _, set := lines[e.key.Value]; !set {
				lines[e.key.Value] = e.key.Line
				entries = append(entries, e)
			}
		}
	}
	return entries, nil
}

// member returns the type of a key in a struct or map, or nil and the keys that there are.
func member(t reflect.Type, key string) (_ reflect.Type, known []string) {
	if t.Kind() == reflect.Map {
		return t.Elem(), nil
	}
	for field := range t.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "" || name == "-" {
			continue
		}
		if name == key {
			return field.Type, nil
		}
		known = append(known, name)
	}
	return nil, known
}
