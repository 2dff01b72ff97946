package supervisor

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit-run/davit/host/internal/api/backoff"
	"github.com/davit-run/davit/host/internal/leader"
	"github.com/davit-run/davit/host/internal/load/source"
	"github.com/davit-run/davit/host/internal/observe/telemetry"
)

const (
	// degradedInterval spaces the updates of a message that changes with every failed reconcile.
	degradedInterval = 30 * time.Second
	maxStatusMessage = 2000
	eventTimeout     = 10 * time.Second
)

// reports spaces the comparisons of each status with its resource.
var reports = backoff.Schedule{First: 500 * time.Millisecond, Longest: 30 * time.Second}

// reporter writes to Plugin resources during one term.
type reporter struct {
	*Supervisor
	term     *leader.Term
	events   *telemetry.Events
	warnings map[string]warning // by the resource's UID
}

// Report keeps the status of Plugin resources current and records their Events, for one term.
func (s *Supervisor) Report(term *leader.Term) {
	if !s.opts.Resources {
		return
	}
	// A write that shutdown cuts off is harmless: it carries a version, so it cannot undo the next leader's.
	ctx := term.UntilStopping()
	r := reporter{Supervisor: s, term: term, events: telemetry.NewEvents(s.opts.Client, "davit", func() {})}
	refreshed := time.Now()
	for failures := 0; backoff.Sleep(ctx, reports.After(failures+1)); {
		refresh := time.Since(refreshed) >= degradedInterval
		if refresh {
			refreshed = time.Now()
		}
		err := r.report(ctx, refresh)
		if err == nil || ctx.Err() != nil {
			failures = 0
			continue
		}
		if failures == 0 {
			s.opts.Log.Warn("cannot write the status of a Plugin resource", "error", err)
		}
		failures++
	}
}

func (r *reporter) report(ctx context.Context, refreshDegraded bool) (failure error) {
	warnings := map[string]warning{}
	for _, p := range r.Plugins() {
		if p.declared.Resource == nil || p.removed {
			continue
		}
		warnings[p.declared.Resource.UID] = r.recordEvent(ctx, p)
		ready := meta.FindStatusCondition(p.declared.Resource.Status.Conditions, "Ready")
		if p.State == Degraded && ready != nil && ready.Reason == string(Degraded) && !refreshDegraded {
			p.Message = ready.Message
		}
		if next := p.resourceStatus(); !equality.Semantic.DeepEqual(next, p.declared.Resource.Status) {
			failure = cmp.Or(source.WriteStatus(ctx, r.opts.Client, r.term.Check, p.declared, next), failure)
		}
	}
	r.warnings = warnings
	return failure
}

// recordEvent records the Event that a resource is due, if any, and returns the warning that now holds.
// An Event that cannot be written is not tried again, since the status says the same.
func (r *reporter) recordEvent(ctx context.Context, p Plugin) warning {
	last, known := r.warnings[p.declared.Resource.UID]
	if !known {
		last = p.inheritedWarning()
	}
	next, event := p.nextEvent(last)
	if event == nil {
		return next
	}
	request, cancel := context.WithTimeout(ctx, eventTimeout)
	defer cancel()
	// The message is that of the status, in which the runner has already hidden config and Secrets.
	if err := r.events.Record(request, telemetry.NewRedactor(nil, nil), event, r.term.Check); err != nil && ctx.Err() == nil {
		r.opts.Log.Warn("cannot record an Event about a Plugin resource", "plugin", p.Name, "reason", event.Reason, "error", err)
	}
	return next
}

func (p Plugin) resourceStatus() source.ResourceStatus {
	generation := p.declared.Resource.Generation
	next := source.ResourceStatus{ObservedGeneration: generation, Digest: p.Digest, Conditions: slices.Clone(p.declared.Resource.Status.Conditions)}
	set := func(condition string, holds bool, reason, message string) {
		c := metav1.Condition{Type: condition, Status: metav1.ConditionFalse, Reason: reason, ObservedGeneration: generation}
		c.Message = strings.ToValidUTF8(message[:min(len(message), maxStatusMessage)], "")
		if holds {
			c.Status = metav1.ConditionTrue
		}
		meta.SetStatusCondition(&next.Conditions, c)
	}
	set("Ready", p.State == Running, string(p.State), p.Message)
	switch {
	case p.Digest == "" || !p.Warm:
		set("Available", false, string(p.State), "")
	case p.working || p.Error != "":
		set("Available", true, "PreviousVersion", "the previous version keeps running")
	default:
		set("Available", true, "CurrentVersion", "")
	}
	return next
}
