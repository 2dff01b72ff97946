package main

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"strings"

	"github.com/davit-run/davit/sdk"
)

// reconcileCopy makes a copy equal to its source, or deletes it if it is no longer wanted. That
// includes a source that went without its finalizer.
func (m mirror) reconcileCopy(ctx context.Context, h *header) (sdk.Result, error) {
	if isCopy, err := m.isCopy(ctx, h); !isCopy {
		return sdk.Done, err
	}
	source, err := m.sourceOf(ctx, h)
	if errors.Is(err, sdk.ErrNotFound) || err == nil && (!source.mirrored() || m.refusal(source) != "") {
		return sdk.Done, m.deleteCopy(ctx, h)
	}
	if err != nil {
		return sdk.Done, err
	}
	wanted, err := targets(ctx, &source.header, named(h.Metadata.Namespace))
	if errors.Is(err, errSelector) {
		// A typing error in the selector must not delete every copy, but opting out still works.
		ns, err := namespaces.List(ctx, sdk.LabelSelector(acceptLabel+"=true"), named(h.Metadata.Namespace))
		if err != nil || len(ns) > 0 {
			return sdk.Done, err
		}
	} else if err != nil {
		return sdk.Done, err
	}
	if len(wanted) == 0 {
		return sdk.Done, m.deleteCopy(ctx, h)
	}

	current, err := m.objects.Get(ctx, h.Metadata.Namespace, h.Metadata.Name)
	if err != nil {
		return sdk.Done, sdk.IgnoreNotFound(err)
	}
	if ours, err := m.isCopyOf(ctx, &current.header, &source.header); !ours || current.equal(source.content) {
		return sdk.Done, err
	}
	result, err := m.repair(ctx, source, current)
	return result, sdk.IgnoreNotFound(err)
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
	err := m.headers.Delete(ctx, h, sdk.IfUnchanged())
	if err == nil {
		slog.InfoContext(ctx, "deleted a copy that is no longer wanted", "copy", h.path(), "source", h.Metadata.Annotations.Source)
	}
	return sdk.IgnoreNotFound(err)
}

func (c content) equal(other content) bool {
	return c.Type == other.Type && c.Immutable == other.Immutable &&
		maps.Equal(c.Data, other.Data) && maps.Equal(c.BinaryData, other.BinaryData)
}
