package leader

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/util/connrotation"

	"github.com/davit-run/davit/host/internal/api/backoff"
)

// lease reads and writes the Lease over connections of its own, so that no plugin's traffic can delay it.
// Only follow may run beside the other methods.
type lease struct {
	lock   resourcelock.LeaseLock
	dialer *connrotation.Dialer
	timing timing
}

func newLease(o Options) (*lease, error) {
	config := rest.CopyConfig(o.REST)
	dial := config.Dial
	if dial == nil {
		dial = (&net.Dialer{Timeout: o.Duration, KeepAlive: 30 * time.Second}).DialContext
	}
	dialer := connrotation.NewDialer(dial)
	config.Dial, config.QPS, config.RateLimiter, config.Timeout = dialer.DialContext, -1, nil, 0
	client, err := coordination.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("making the client for the lease: %w", err)
	}
	return &lease{dialer: dialer, timing: timing(o.Duration), lock: resourcelock.LeaseLock{
		LeaseMeta: metav1.ObjectMeta{Namespace: o.Namespace, Name: o.Name},
		Client:    client,
	}}, nil
}

func (l *lease) read(ctx context.Context) (record, error) {
	ctx, cancel := context.WithTimeout(ctx, l.timing.request())
	defer cancel()
	r, _, err := l.lock.Get(ctx)
	if apierrors.IsNotFound(err) {
		return record{}, nil
	} else if err != nil {
		return record{}, l.failed("reading", err)
	}
	return record{
		exists: true, holder: r.HolderIdentity, transitions: r.LeaderTransitions,
		acquired: r.AcquireTime.UnixMicro(), renewed: r.RenewTime.UnixMicro(),
		duration: time.Duration(r.LeaseDurationSeconds) * time.Second,
	}, nil
}

// write replaces old, which the latest read returned, with next. It fails if the Lease has changed since.
func (l *lease) write(ctx context.Context, old, next record) error {
	ctx, cancel := context.WithTimeout(ctx, l.timing.request())
	defer cancel()
	send := l.lock.Update
	if !old.exists {
		send = l.lock.Create
	}
	err := send(ctx, resourcelock.LeaderElectionRecord{
		HolderIdentity:       next.holder,
		LeaseDurationSeconds: int(next.duration / time.Second),
		AcquireTime:          metav1.NewTime(time.UnixMicro(next.acquired)),
		RenewTime:            metav1.NewTime(time.UnixMicro(next.renewed)),
		LeaderTransitions:    next.transitions,
	})
	if err != nil {
		return l.failed("writing", err)
	}
	return nil
}

func (l *lease) failed(doing string, err error) error {
	var fix string
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		// The connection may be dead, and HTTP/2 would go on using it for longer than the lease.
		l.dialer.CloseAll()
	case apierrors.IsForbidden(err):
		fix = "; allow the host to get, watch, create and update leases in that namespace"
	case apierrors.IsNotFound(err):
		fix = "; if the namespace is missing, create it or set --lease-namespace"
	}
	return fmt.Errorf("%s the lease %s: %w%s", doing, l.lock.Describe(), err, fix)
}

// follow signals changed whenever the Lease is deleted or written with another holder than identity,
// until ctx ends. It only saves time: the elector also polls, and reports the errors that it meets.
func (l *lease) follow(ctx context.Context, identity string, changed chan<- struct{}) {
	meta := l.lock.LeaseMeta
	options := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", meta.Name).String()}
	for ctx.Err() == nil {
		wait := l.timing.retry()
		w, err := l.lock.Client.Leases(meta.Namespace).Watch(ctx, options)
		if apierrors.IsForbidden(err) {
			wait = time.Duration(l.timing)
		} else if err == nil {
			for event := range w.ResultChan() {
				if event.Type != watch.Deleted && heldBy(event, identity) {
					continue
				}
				select {
				case changed <- struct{}{}:
				default:
				}
			}
			w.Stop()
		}
		backoff.Sleep(ctx, wait)
	}
}

func heldBy(event watch.Event, identity string) bool {
	l, ok := event.Object.(*coordinationv1.Lease)
	return ok && l.Spec.HolderIdentity != nil && *l.Spec.HolderIdentity == identity
}
