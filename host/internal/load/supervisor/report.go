package supervisor

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/davit-run/davit/host/internal/leader"
	"github.com/davit-run/davit/host/internal/load/source"
)

const (
	reportInterval = 500 * time.Millisecond
	// degradedInterval spaces the updates of a message that changes with every failed reconcile.
	degradedInterval = 30 * time.Second
	maxStatusMessage = 2000
)

// Report keeps the status of Plugin resources current, for one term.
func (s *Supervisor) Report(term *leader.Term) {
	if !s.opts.Resources {
		return
	}
	config := rest.CopyConfig(s.opts.REST)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return fence{term, next} })
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		s.opts.Log.Error("cannot write the status of Plugin resources", "error", err)
		return
	}
	// A write that shutdown cuts off is harmless: it carries a version, so it cannot undo the next leader's.
	ctx, cancel := context.WithCancel(term.Context())
	var stopper sync.WaitGroup
	defer stopper.Wait()
	stopper.Go(func() {
		<-term.Stopping()
		cancel()
	})
	refreshed := time.Now()
	for delay := reportInterval; sleep(ctx, delay); {
		refresh := time.Since(refreshed) >= degradedInterval
		if refresh {
			refreshed = time.Now()
		}
		err := s.report(ctx, client, refresh)
		if err == nil || ctx.Err() != nil {
			delay = reportInterval
			continue
		}
		if delay == reportInterval {
			s.opts.Log.Warn("cannot write the status of a Plugin resource", "error", err)
		}
		delay = min(2*delay, 30*time.Second)
	}
}

func (s *Supervisor) report(ctx context.Context, client dynamic.Interface, refreshDegraded bool) (failure error) {
	for _, p := range s.Plugins() {
		if p.claim.Resource == nil || p.withdrawn {
			continue
		}
		ready := meta.FindStatusCondition(p.claim.Resource.Status.Conditions, "Ready")
		if p.State == Degraded && ready != nil && ready.Reason == string(Degraded) && !refreshDegraded {
			p.Message = ready.Message
		}
		if next := p.resourceStatus(); !equality.Semantic.DeepEqual(next, p.claim.Resource.Status) {
			failure = cmp.Or(source.WriteStatus(ctx, client, p.claim, next), failure)
		}
	}
	return failure
}

func (p Plugin) resourceStatus() source.ResourceStatus {
	generation := p.claim.Resource.Generation
	next := source.ResourceStatus{ObservedGeneration: generation, Digest: p.Digest, Conditions: slices.Clone(p.claim.Resource.Status.Conditions)}
	set := func(condition string, holds bool, reason, message string) {
		c := metav1.Condition{Type: condition, Status: metav1.ConditionFalse, Reason: reason, ObservedGeneration: generation}
		if c.Message = strings.ToValidUTF8(message[:min(len(message), maxStatusMessage)], ""); holds {
			c.Status = metav1.ConditionTrue
		}
		meta.SetStatusCondition(&next.Conditions, c)
	}
	set("Ready", p.State == Running, string(p.State), p.Message)
	switch {
	case p.Digest == "" || !p.Warm:
		set("Available", false, string(p.State), "")
	case p.busy || p.Error != "":
		set("Available", true, "PreviousVersion", "the previous version keeps running")
	default:
		set("Available", true, "CurrentVersion", "")
	}
	return next
}

// fence checks the term before every attempt at a request, client-go's own retries included.
type fence struct {
	term *leader.Term
	next http.RoundTripper
}

func (f fence) RoundTrip(req *http.Request) (*http.Response, error) {
	if err := f.term.Check(); err != nil {
		return nil, err
	}
	return f.next.RoundTrip(req)
}
