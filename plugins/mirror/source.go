package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/davit-run/davit/sdk"
)

var errSelector = errors.New("the annotation " + toAnnotation + " is not a label selector")

// targets returns the namespaces that source selects and that opt in. Callers pass the very object
// whose content they copy, so that new content never reaches the namespaces of an old selector.
func targets(ctx context.Context, source *object, opts ...sdk.Option) ([]*header, error) {
	selector := strings.TrimSpace(*source.Metadata.Annotations.To)
	if selector == "" {
		return nil, fmt.Errorf("%w: it is empty; write %s for every namespace that opts in", errSelector, acceptLabel)
	}
	matches, err := namespaces.List(ctx, append(opts, sdk.LabelSelector(acceptLabel+"=true"), sdk.LabelSelector(selector))...)
	if errors.Is(err, sdk.ErrInvalid) {
		return nil, fmt.Errorf("%w: %w", errSelector, err)
	}
	return slices.DeleteFunc(matches, func(ns *header) bool { return ns.Metadata.Name == source.Metadata.Namespace }), err
}

// refusal says why a source is never copied, if so.
func (m mirror) refusal(source *object) string {
	switch {
	case source.Type == "kubernetes.io/service-account-token" || source.Type == "bootstrap.kubernetes.io/token":
		return "Secrets of the type " + source.Type + " are not copied, because Kubernetes gives them a meaning in their own namespace."
	case m.kind == "Secret" && (reference{source.Metadata.Namespace, source.Metadata.Name}) == m.KeySecret:
		return "The key that seals copies is not copied."
	}
	return ""
}

func (m mirror) createCopies(ctx context.Context, h *header) error {
	source, err := m.objects.Get(ctx, h.Metadata.Namespace, h.Metadata.Name)
	if err != nil || !source.mirrored() {
		return sdk.IgnoreNotFound(err) // the event that says so is on its way
	}
	if why := m.refusal(source); why != "" {
		sdk.Warning(ctx, "NotMirrored", why)
		return m.release(ctx, h)
	}
	wanted, err := targets(ctx, source)
	if errors.Is(err, errSelector) {
		sdk.Warning(ctx, "InvalidSelector", fmt.Sprintf("Copies are left as they are, because %v.", err))
		return sdk.Terminal(err)
	}
	if err != nil {
		return err
	}
	if err := sdk.AddFinalizer(ctx, source, finalizer); err != nil {
		return sdk.IgnoreNotFound(err)
	}
	var taken, failed []string
	var firstErr error
	for _, ns := range wanted {
		if ns.terminating() {
			continue
		}
		switch ours, err := m.createCopy(ctx, source, ns.Metadata.Name); {
		case errors.Is(err, sdk.ErrTermEnded):
			return err
		case errors.Is(err, sdk.ErrNamespaceTerminating) || errors.Is(err, sdk.ErrNamespaceNotFound):
		case err != nil:
			failed = append(failed, ns.Metadata.Name)
			if firstErr == nil {
				firstErr = err
			}
		case !ours:
			taken = append(taken, ns.Metadata.Name)
		}
	}
	if taken != nil {
		sdk.Warning(ctx, "NameTaken", "Not copied to "+firstFew(taken)+": an object of this name is there that is not a copy of this one.")
	}
	if failed != nil {
		sdk.Warning(ctx, "CopyFailed", fmt.Sprintf("Not copied to %s: %v", firstFew(failed), firstErr))
		return fmt.Errorf("copy to %s: %w", firstFew(failed), firstErr)
	}
	return nil
}

// createCopy reports whether the name in namespace now belongs to a copy of source.
func (m mirror) createCopy(ctx context.Context, source *object, namespace string) (bool, error) {
	// Whatever this finds, a change to it wakes the source.
	existing, err := m.headers.Get(ctx, namespace, source.Metadata.Name)
	if err == nil {
		return m.isCopyOf(ctx, existing, &source.header)
	}
	if !errors.Is(err, sdk.ErrNotFound) {
		return false, err
	}
	key, err := m.ensureKey(ctx)
	if err != nil {
		return false, err
	}
	made := object{content: source.content}
	made.Metadata.Namespace, made.Metadata.Name = namespace, source.Metadata.Name
	made.Metadata.Annotations.Source = source.path()
	made.Metadata.Annotations.Seal = m.seal(key, &made.header)
	_, err = m.headers.Create(ctx, made)
	return err == nil, err
}

// release deletes the copies of an object that is no longer mirrored, and then removes its finalizer.
func (m mirror) release(ctx context.Context, h *header) error {
	if !slices.Contains(h.Metadata.Finalizers, finalizer) {
		return nil
	}
	marked, err := m.headers.List(ctx, sdk.ByIndex(m.index(), h.path()))
	errs := []error{err}
	for _, candidate := range marked {
		ours, err := m.isCopyOf(ctx, candidate, h)
		if ours && !candidate.terminating() {
			err = m.deleteCopy(ctx, candidate)
		}
		errs = append(errs, err)
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	return sdk.RemoveFinalizer(ctx, h, finalizer)
}

// firstFew names the first few namespaces.
func firstFew(names []string) string {
	const most = 5
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
