package supervisor

import (
	"context"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/davit-run/davit/host/internal/load/leftover"
	"github.com/davit-run/davit/host/internal/load/source"
)

const (
	maxListedLeftovers = 100
	longestRecheck     = 5 * time.Minute
	searchTimeout      = 5 * time.Minute
)

// Removal reports a removed plugin whose finalizers are, or may be, still on objects.
type Removal struct {
	Plugin     string   `json:"plugin"`
	Finalizers []string `json:"finalizers"`
	// Count is the number of such objects, and Objects lists the first 100.
	Count   int               `json:"count"`
	Objects []leftover.Object `json:"objects,omitempty"`
	// Error names what could not be searched.
	Error string `json:"error,omitempty"`
}

// Command returns the command line that removes the finalizers.
func (r Removal) Command() string {
	return "davit release --finalizer " + strings.Join(r.Finalizers, " --finalizer ")
}

// withdraw is called with the supervisor's lock held.
func (p *plugin) withdraw(ctx context.Context) {
	p.withdrawn, p.busy = true, true
	p.work.start(ctx, func(ctx context.Context) {
		p.stop()
		var last *version
		p.record(ctx, func() {
			p.busy, last = false, p.last
			p.log.Info("plugin removed")
		})
		if last == nil || p.followLeftovers(ctx, last.claim) {
			p.record(ctx, func() { delete(p.s.plugins, p.name) })
		}
	})
}

// followLeftovers reports the objects that carry a claim's finalizers, less and less often, and
// returns true once there are none. It gives up on a search that keeps failing and finds nothing, as
// when the plugin's RBAC went with it.
func (p *plugin) followLeftovers(ctx context.Context, claim source.Claim) (clean bool) {
	finalizers := leftover.Own(claim.Spec.Finalizers)
	if len(finalizers) == 0 || p.movedToAnotherHost(ctx, claim) {
		return true
	}
	for delay := firstRetry; ; delay = min(2*delay, longestRecheck) {
		objects, err := p.findLeftovers(ctx, claim, finalizers)
		if len(objects) == 0 && (err == nil || delay == longestRecheck) {
			return true
		}
		report := &Removal{Plugin: p.name, Finalizers: finalizers, Count: len(objects)}
		report.Objects = append(report.Objects, objects[:min(len(objects), maxListedLeftovers)]...)
		if err != nil {
			report.Error = err.Error()
		}
		p.record(ctx, func() {
			switch known := p.removal; {
			case len(objects) > 0 && (known == nil || known.Count == 0):
				p.log.Warn("objects still carry the finalizers of a removed plugin, and cannot be deleted",
					"count", len(objects), "first", objects[0].String(), "fix", report.Command())
			case known == nil:
				p.log.Warn("cannot tell whether objects still carry the finalizers of a removed plugin",
					"error", err, "fix", report.Command()+" --dry-run")
			}
			p.removal = report
		})
		if !sleep(ctx, delay) {
			return false
		}
	}
}

// movedToAnotherHost reports whether a Plugin resource only left this host's selector.
func (p *plugin) movedToAnotherHost(ctx context.Context, claim source.Claim) bool {
	if claim.Resource == nil || p.s.opts.Selector.Empty() {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, searchTimeout)
	defer cancel()
	object, err := p.s.client.Resource(source.Plugins).Get(ctx, p.name, metav1.GetOptions{})
	return err == nil && object.GetDeletionTimestamp() == nil
}

func (p *plugin) findLeftovers(ctx context.Context, claim source.Claim, finalizers []string) ([]leftover.Object, error) {
	config := rest.CopyConfig(p.s.opts.REST)
	if account := claim.Spec.ServiceAccount; account != nil {
		config.Impersonate = rest.ImpersonationConfig{UserName: "system:serviceaccount:" + account.Namespace + ":" + account.Name}
	}
	client, err := leftover.NewClient(config)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, searchTimeout)
	defer cancel()
	return client.Find(ctx, claim.Spec.Permissions, finalizers)
}
