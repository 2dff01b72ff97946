package main

import (
	"context"
	"errors"
	"maps"
	"strings"

	"github.com/davit-run/davit/sdk"
)

// maintainCopy makes a copy equal to its source, or deletes it if it is no longer wanted. That
// includes a source that went without its finalizer.
func (m mirror) maintainCopy(ctx context.Context, h *header) error {
	source, err := m.sourceOf(ctx, h)
	if errors.Is(err, sdk.ErrNotFound) || err == nil && (!source.mirrored() || m.refusal(source) != "") {
		return m.deleteCopy(ctx, h)
	}
	if err != nil {
		return err
	}
	wanted, err := targets(ctx, source, sdk.FieldSelector("metadata.name="+h.Metadata.Namespace))
	if errors.Is(err, errSelector) {
		// A typing error in the selector must not delete every copy, but opting out still works.
		ns, err := namespaces.List(ctx, sdk.LabelSelector(acceptLabel+"=true"), sdk.FieldSelector("metadata.name="+h.Metadata.Namespace))
		if err != nil || len(ns) > 0 {
			return err
		}
	} else if err != nil {
		return err
	}
	if len(wanted) == 0 {
		return m.deleteCopy(ctx, h)
	}

	current, err := m.objects.Get(ctx, h.Metadata.Namespace, h.Metadata.Name)
	if err != nil {
		return sdk.IgnoreNotFound(err)
	}
	if ours, err := m.isCopyOf(ctx, &current.header, &source.header); !ours || current.equal(source.content) {
		return err
	}
	if current.Immutable || current.Type != source.Type {
		// Neither can be changed in place. The deletion wakes the source, which makes a new copy.
		return sdk.IgnoreNotFound(m.objects.Delete(ctx, current, sdk.IfUnchanged()))
	}
	current.content = source.content
	return sdk.IgnoreNotFound(m.objects.Save(ctx, current, sdk.IfUnchanged()))
}

func (m mirror) sourceOf(ctx context.Context, h *header) (*object, error) {
	namespace, name, _ := strings.Cut(h.Metadata.Annotations.Source, "/")
	// The read from the store is what makes a change to the source wake this copy.
	if _, err := m.headers.Get(ctx, namespace, name); sdk.IgnoreNotFound(err) != nil {
		return nil, err
	}
	return m.objects.Get(ctx, namespace, name)
}

// deleteCopy does not delete an object that has changed since its seal was checked.
func (m mirror) deleteCopy(ctx context.Context, h *header) error {
	return sdk.IgnoreNotFound(m.headers.Delete(ctx, h, sdk.IfUnchanged()))
}

func (c content) equal(other content) bool {
	return c.Type == other.Type && c.Immutable == other.Immutable &&
		maps.Equal(c.Data, other.Data) && maps.Equal(c.BinaryData, other.BinaryData)
}
