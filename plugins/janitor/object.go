package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/davit-run/davit/sdk"
)

const (
	ttlAnnotation = "janitor.davit.dev/ttl"
	deletions     = sdk.Counter("janitor_deletions_total")

	// Timers do not follow the wall clock, so a long wait is taken in steps.
	longestWait = 24 * time.Hour
)

type object struct {
	Metadata struct {
		CreationTimestamp time.Time         `json:"creationTimestamp"`
		Labels            map[string]string `json:"labels"`
		Annotations       struct {
			TTL *string `json:"janitor.davit.dev/ttl"`
		} `json:"annotations"`
	} `json:"metadata"`
}

func reconcileObject(ctx context.Context, o *object) (sdk.Result, error) {
	text, created, key := o.Metadata.Annotations.TTL, o.Metadata.CreationTimestamp, sdk.CurrentKey(ctx)
	if text == nil || created.IsZero() {
		return sdk.Done, nil
	}
	policy, err := policyFor(ctx, key, o.Metadata.Labels)
	if err != nil || policy == nil {
		return sdk.Done, err
	}
	ttl, err := parseTTL(*text)
	if err != nil {
		sdk.Warning(ctx, "InvalidTTL", fmt.Sprintf("The object is kept, because the annotation %s, %.64q, cannot be read: %v.", ttlAnnotation, *text, err))
		return sdk.Done, nil
	}
	if left := created.Add(ttl).Sub(sdk.Now()); left > 0 {
		return sdk.RequeueAfter(min(left, longestWait)), nil
	}
	why := fmt.Sprintf("it is older than its TTL of %.64s (CleanupPolicy %s)", *text, policy.Metadata.Name)
	if policy.Spec.DryRun {
		slog.InfoContext(ctx, "would delete", "policy", policy.Metadata.Name, "ttl", ttl)
		sdk.Event(ctx, "WouldDelete", "Dry run: the object would be deleted, because "+why+".")
		return sdk.Done, nil
	}

	// The delete fails if the name now belongs to a new object, or if the TTL was just extended.
	err = sdk.Kind[object](key.APIVersion, key.Kind).Delete(ctx, o, sdk.IfUnchanged(), sdk.Propagation(sdk.Background))
	switch {
	case err == nil:
		slog.InfoContext(ctx, "deleted", "policy", policy.Metadata.Name, "ttl", ttl)
		sdk.Event(ctx, "Deleted", "The object was deleted, because "+why+".")
		deletions.Add(ctx, 1, "kind", key.Kind)
	case errors.Is(err, sdk.ErrConflict):
		return sdk.RequeueAfter(time.Second), nil
	case errors.Is(err, sdk.ErrDenied):
		sdk.Warning(ctx, "DeleteFailed", err.Error())
		return sdk.Done, sdk.Terminal(err)
	case errors.Is(err, sdk.ErrForbidden):
		sdk.Warning(ctx, "DeleteFailed", err.Error())
	}
	return sdk.Done, sdk.IgnoreNotFound(err)
}

// policyFor returns the first policy that deletes the object, or else the first that would in a dry run.
func policyFor(ctx context.Context, key sdk.Key, labels map[string]string) (*rule, error) {
	all, err := rules.List(ctx)
	var dryRun *rule
	for _, r := range all {
		switch {
		case !r.covers(key, labels):
		case !r.Spec.DryRun:
			return r, nil
		case dryRun == nil:
			dryRun = r
		}
	}
	return dryRun, err
}
