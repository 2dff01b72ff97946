// Unstick explains why a namespace does not finish terminating and, after a grace period, removes
// those of its spec.finalizers that the plugin's manifest lists.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/davit-run/davit/sdk"
)

const (
	// kubernetes is the finalizer that the namespace controller removes once the content is gone.
	kubernetes      = "kubernetes"
	forceAnnotation = "unstick.davit.dev/force"

	removals = sdk.Counter("unstick_finalizers_removed_total")

	// Events expire, so a namespace that stays gets a new one from time to time.
	reminder = 15 * time.Minute
)

type config struct {
	GracePeriod sdk.Duration `json:"gracePeriod"`
}

type namespace struct {
	sdk.Meta `json:"metadata"`
	Spec     struct {
		Finalizers []string `json:"finalizers"`
	} `json:"spec"`
	Status struct {
		Conditions sdk.Conditions `json:"conditions"`
	} `json:"status"`
}

var (
	namespaces = sdk.Kind[namespace]("v1", "Namespace")
	pods       = sdk.Kind[struct{}]("v1", "Pod")
)

func init() {
	sdk.Configure(config{GracePeriod: sdk.Duration{Duration: 5 * time.Minute}}, func(c config) error {
		if c.GracePeriod.Duration < 0 {
			return errors.New("config.gracePeriod must not be negative")
		}
		sdk.For(namespaces, c.reconcile, sdk.IncludeTerminating())
		return nil
	})
}

func main() {}

func (c config) reconcile(ctx context.Context, ns *namespace) (sdk.Result, error) {
	if !ns.Terminating() {
		return sdk.Done, nil
	}
	blocker := ns.blocker()
	if left := time.Until(ns.DeletionTimestamp.Add(c.GracePeriod.Duration)); left > 0 {
		if blocker != "" {
			sdk.Event(ctx, "Waiting", "The deletion is held up, and still within its grace period. "+blocker)
		}
		return sdk.RequeueAfter(left), nil
	}
	if blocker != "" {
		sdk.Warning(ctx, "Stuck", blocker)
	} else {
		sdk.Event(ctx, "Slow", ns.progress())
	}
	if slices.Contains(ns.Spec.Finalizers, kubernetes) {
		return c.force(ctx, ns)
	}
	return removeListed(ctx, ns)
}

// force removes the finalizer kubernetes, if the namespace asks for that, has no Pod left, and the manifest lists it.
func (c config) force(ctx context.Context, ns *namespace) (sdk.Result, error) {
	if ns.Annotations[forceAnnotation] != "true" {
		return sdk.RequeueAfter(reminder), nil
	}
	// The namespace's conditions can all be False while a Pod is still terminating.
	for _, err := range pods.Each(ctx, sdk.InNamespaces(ns.Name), sdk.Live(), sdk.PageSize(1)) {
		if err != nil {
			return sdk.Done, fmt.Errorf("look for remaining Pods: %w", err)
		}
		sdk.Warning(ctx, "NotForced", "The finalizer kubernetes stays while a Pod remains: its containers may still be running.")
		return sdk.RequeueAfter(min(max(c.GracePeriod.Duration, time.Second), time.Minute)), nil
	}
	switch err := remove(ctx, ns, kubernetes); {
	case errors.Is(err, sdk.ErrDenied):
		sdk.Warning(ctx, "NotForced", "The finalizer kubernetes stays: "+err.Error())
		return sdk.RequeueAfter(reminder), nil
	case err != nil:
		return sdk.Done, sdk.IgnoreNotFound(err)
	}
	sdk.Warning(ctx, "Forced", "Removed the finalizer kubernetes, as "+forceAnnotation+" asks. This can strand content: "+
		"objects that were not deleted stay in storage, and return if a namespace of this name is created.")
	return removeListed(ctx, ns)
}

// removeListed tries each finalizer by itself. The host refuses those that the manifest does not list.
func removeListed(ctx context.Context, ns *namespace) (sdk.Result, error) {
	for _, name := range slices.Compact(slices.Sorted(slices.Values(ns.Spec.Finalizers))) {
		switch err := remove(ctx, ns, name); {
		case errors.Is(err, sdk.ErrDenied):
			slog.DebugContext(ctx, "leaving a finalizer", "finalizer", name, "reason", err)
		case err != nil:
			return sdk.Done, sdk.IgnoreNotFound(err)
		default:
			sdk.Event(ctx, "FinalizerRemoved", "Removed the finalizer "+name+", which outlasted the grace period.")
		}
	}
	return sdk.RequeueAfter(reminder), nil
}

// remove fails with a conflict if the namespace has changed since it was read.
func remove(ctx context.Context, ns *namespace, name string) error {
	before := ns.Spec.Finalizers
	ns.Spec.Finalizers = slices.DeleteFunc(slices.Clone(before), func(f string) bool { return f == name })
	if err := namespaces.Update(ctx, ns, sdk.Subresource("finalize")); err != nil {
		ns.Spec.Finalizers = before
		return err
	}
	slog.InfoContext(ctx, "removed a finalizer", "finalizer", name)
	removals.Add(ctx, 1, "finalizer", name)
	return nil
}
