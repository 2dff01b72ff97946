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
)

const (
	// degradedInterval spaces the updates of a message that changes with every failed reconcile.
	degradedInterval = 30 * time.Second
	maxStatusMessage = 2000
)

// reports spaces the comparisons of each status with its resource.
var reports = backoff.Schedule{First: 500 * time.Millisecond, Longest: 30 * time.Second}

// Report keeps the status of Plugin resources current, for one term.
func (s *Supervisor) Report(term *leader.Term) {
	if !s.opts.Resources {
		return
	}
	// A write that shutdown cuts off is harmless: it carries a version, so it cannot undo the next leader's.
	ctx := term.UntilStopping()
	refreshed := time.Now()
	for failures := 0; backoff.Sleep(ctx, reports.After(failures+1)); {
		refresh := time.Since(refreshed) >= degradedInterval
		if refresh {
			refreshed = time.Now()
		}
		err := s.report(ctx, term, refresh)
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

func (s *Supervisor) report(ctx context.Context, term *leader.Term, refreshDegraded bool) (failure error) {
	for _, p := range s.Plugins() {
		if p.declared.Resource == nil || p.removed {
			continue
		}
		ready := meta.FindStatusCondition(p.declared.Resource.Status.Conditions, "Ready")
		if p.State == Degraded && ready != nil && ready.Reason == string(Degraded) && !refreshDegraded {
			p.Message = ready.Message
		}
		if next := p.resourceStatus(); !equality.Semantic.DeepEqual(next, p.declared.Resource.Status) {
			failure = cmp.Or(source.WriteStatus(ctx, s.opts.Client, term.Check, p.declared, next), failure)
		}
	}
	return failure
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
