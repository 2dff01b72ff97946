package sdk

import (
	"context"
	"fmt"
	"slices"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/sdk/internal/diff"
	"github.com/davit-run/davit/sdk/internal/rawjson"
)

// AddFinalizer adds a finalizer to obj, an object that this reconcile read, and writes it at once
// unless it is there. The manifest must list it. Most controllers want [Controller.Finalizer].
func AddFinalizer(ctx context.Context, obj any, name string) error {
	t, err := track(ctx, obj)
	if err != nil {
		return fmt.Errorf("add the finalizer %s: %w", name, err)
	}
	return t.setFinalizer(name, true)
}

// RemoveFinalizer is the inverse of [AddFinalizer]. An object that is already gone is no error.
func RemoveFinalizer(ctx context.Context, obj any, name string) error {
	t, err := track(ctx, obj)
	if err != nil {
		return fmt.Errorf("remove the finalizer %s: %w", name, err)
	}
	return IgnoreNotFound(t.setFinalizer(name, false))
}

const finalizersPath = "metadata.finalizers"

func finalizersOf(text []byte) []string {
	return rawjson.Strings(rawjson.Get(text, "metadata", "finalizers"))
}

func (t tracked) setFinalizer(name string, wanted bool) (err error) {
	text, id := t.text, t.id
	if !diff.Covers(t.fields, finalizersPath) {
		text, err = t.session.get(abi.Get{Key: id.Key, Fields: []string{finalizersPath}})
		if err != nil {
			return err
		}
	}
	names := finalizersOf(text)
	if slices.Contains(names, name) == wanted {
		return nil
	}
	if wanted {
		names = append(names, name)
	} else {
		names = slices.DeleteFunc(names, func(n string) bool { return n == name })
	}
	list, err := encode(names)
	if err != nil {
		return err
	}
	// The whole list is sent, so the version keeps it from dropping one that was added meanwhile.
	version := identify(text).version
	args := abi.Write{Key: id.Key, UID: id.uid, ResourceVersion: version, Fields: identityOnly}
	written, err := t.session.write("patch", args, rawjson.Set(nil, list, "metadata", "finalizers"))
	if err != nil || version != id.version {
		return err
	}
	var metadata rawjson.Builder
	metadata.Add("finalizers", list)
	metadata.Add("resourceVersion", rawjson.Get(written, "metadata", "resourceVersion"))
	return t.mergeMetadata(metadata)
}
