package sdk

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/sdk/internal/diff"
	"github.com/davit-run/davit/sdk/internal/rawjson"
	"github.com/davit-run/davit/sdk/internal/shape"
)

// conversionStep takes an object from one API version to another.
type conversionStep struct {
	from, to string
	convert  func(ctx context.Context, text []byte) ([]byte, error)
}

// Convert declares how two versions of a custom kind are converted to each other. With more versions,
// call it once for each pair that you write: the SDK chains them. The manifest's rule for the resource in
// spec.webhooks needs convert: true.
//
// When a function is called, to already has the metadata, and each top-level field, such as status, that
// has the same name and Go type in both structs. The function sets the rest. Of metadata, it may change
// only labels and annotations. Fields that neither struct has are carried over.
//
// An error fails the API request, and with it every list that includes the object. So convert whatever may
// be stored, and refuse bad values in [Validate].
func Convert[A, B any](a Client[A], b Client[B], toB func(ctx context.Context, from *A, to *B) error, toA func(ctx context.Context, from *B, to *A) error) {
	group := func(apiVersion string) string { return apiVersion[:max(strings.IndexByte(apiVersion, '/'), 0)] }
	i := slices.IndexFunc(declared.webhooks, func(w *webhook) bool {
		return w.Type == abi.WebhookConvert && w.Kind == b.kind && group(w.APIVersion) == group(b.apiVersion)
	})
	if i < 0 {
		name := "convert-" + strings.ToLower(b.kind)
		if slices.ContainsFunc(declared.webhooks, func(w *webhook) bool { return w.Name == name }) {
			name += "-" + strings.ReplaceAll(group(b.apiVersion), ".", "-")
		}
		i = len(declared.webhooks)
		declared.webhooks = append(declared.webhooks, &webhook{
			Webhook: abi.Webhook{Name: name, Type: abi.WebhookConvert, APIVersion: b.apiVersion, Kind: b.kind}, serve: convertAll,
		})
	}
	w := declared.webhooks[i]
	w.err = errors.Join(w.err, layoutOf(reflect.TypeFor[A]()).err, layoutOf(reflect.TypeFor[B]()).err)
	switch {
	case toA == nil || toB == nil:
		w.err = errors.New("sdk.Convert needs a function for each direction")
	case a.kind != b.kind || group(a.apiVersion) != group(b.apiVersion) || a.apiVersion == b.apiVersion:
		w.err = fmt.Errorf("sdk.Convert needs two versions of one kind, and got %s of %s and %s of %s", a.kind, a.apiVersion, b.kind, b.apiVersion)
	case slices.ContainsFunc(w.steps, func(s conversionStep) bool { return s.from == a.apiVersion && s.to == b.apiVersion }):
		w.err = fmt.Errorf("sdk.Convert is called twice for %s and %s", a.apiVersion, b.apiVersion)
	}
	w.steps = append(slices.Clip(w.steps), newStep(a.apiVersion, b.apiVersion, toB), newStep(b.apiVersion, a.apiVersion, toA))
}

func newStep[From, To any](from, to string, convert func(context.Context, *From, *To) error) conversionStep {
	c := newConverter(layoutOf(reflect.TypeFor[From]()), layoutOf(reflect.TypeFor[To]()))
	return conversionStep{from, to, func(ctx context.Context, text []byte) ([]byte, error) {
		source, target := fresh[From](), fresh[To]()
		if err := decodeFresh(text, source); err != nil {
			return nil, err
		}
		text, err := c.run(text, target, func() error { return convert(ctx, source, target) })
		return rawjson.Set(text, rawjson.AppendString(nil, to), "apiVersion"), err
	}}
}

// converter is the untyped part of a step.
type converter struct {
	from, to *layout
	// shared lists the top-level members that both types hold alike.
	shared []string
}

func newConverter(from, to *layout) converter {
	c := converter{from, to, []string{"apiVersion", "kind", "metadata"}}
	if from.fields != nil && to.fields != nil {
		for _, f := range shape.Members(from.typ) {
			if shape.Child(to.typ, f.Key) == f.Type {
				c.shared = append(c.shared, f.Key)
			}
		}
	}
	return c
}

// sharedPart returns the members of an object that are copied for the handler.
func (c converter) sharedPart(text []byte) []byte {
	if c.from == c.to {
		return text
	}
	var b rawjson.Builder
	for m := rawjson.Members(text); m.Next(); {
		if key := string(m.Key()); slices.Contains(c.shared, key) {
			b.Add(key, m.Value)
		}
	}
	return b.Bytes()
}

// run returns text without what the source's type holds, and with what fill puts in target.
func (c converter) run(text []byte, target any, fill func() error) ([]byte, error) {
	if err := decodeFresh(c.sharedPart(text), target); err != nil {
		return nil, err
	}
	before, err := encode(target)
	if err != nil {
		return nil, err
	}
	if err := fill(); err != nil {
		return nil, err
	}
	after, err := encode(target)
	if err != nil {
		return nil, err
	}
	if c.from.fields == nil {
		text = c.sharedPart(text)
	}
	for _, path := range c.from.fields {
		if keys := mustParse(path); !slices.Contains(c.shared, keys[0]) {
			text = removePath(text, keys)
		}
	}
	patch, err := new(diff.Differ).Patch(diff.Edit{Stored: text, Before: c.sharedPart(before), After: after, Type: c.to.typ})
	if patch == nil || err != nil {
		return text, err
	}
	return rawjson.Merge(text, patch), nil
}

// removePath also removes the parents that it leaves empty.
func removePath(text []byte, keys []string) []byte {
	text = rawjson.Set(text, nil, keys...)
	if parent := keys[:len(keys)-1]; len(parent) > 0 && string(rawjson.Get(text, parent...)) == "{}" {
		return removePath(text, parent)
	}
	return text
}

func convertAll(ctx context.Context, s *session, w *webhook, request []byte) ([]byte, error) {
	members := rawjson.Map(request)
	desired, objects := rawjson.String(members["desiredAPIVersion"]), rawjson.Split(members["objects"])
	for i := range objects {
		s.key = identify(objects[i]).Key
		steps, ok := w.route(s.key.APIVersion, desired)
		if !ok {
			return nil, fmt.Errorf("no calls of sdk.Convert lead from %s to %s", s.key.APIVersion, desired)
		}
		for _, step := range steps {
			var err error
			objects[i], err = step.convert(ctx, objects[i])
			if err != nil {
				return nil, fmt.Errorf("convert %s from %s to %s: %w", s.key, step.from, step.to, err)
			}
		}
	}
	return slices.Concat([]byte(`{"conversion":{"convertedObjects":`), rawjson.Join(objects), []byte("}}")), nil
}

// route returns the shortest chain of steps between two versions.
func (w *webhook) route(from, to string) ([]conversionStep, bool) {
	routes := map[string][]conversionStep{from: nil}
	for reached := []string{from}; len(reached) > 0; reached = reached[1:] {
		for _, step := range w.steps {
			if _, known := routes[step.to]; step.from == reached[0] && !known {
				routes[step.to], reached = append(slices.Clip(routes[step.from]), step), append(reached, step.to)
			}
		}
	}
	steps, ok := routes[to]
	return steps, ok
}
