package source

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/davit-run/davit/host/internal/api/backoff"
	"github.com/davit-run/davit/host/internal/api/kube"
	"github.com/davit-run/davit/host/internal/api/object"
)

const (
	requestTimeout = 30 * time.Second
	watchTimeout   = 5 * time.Minute
)

var relists = backoff.Schedule{First: 100 * time.Millisecond, Longest: 10 * time.Second}

type objects = map[string]*object.Object

// follow publishes a small set of objects by name after each change, or the reason why it cannot list
// them, until ctx ends. It lists again whenever the watch ends, so with no right to watch it polls.
func follow(ctx context.Context, client *kube.Client, scope kube.Scope, publish func(objects, error)) {
	for failures := 1; ctx.Err() == nil; failures++ {
		listCtx, cancel := context.WithTimeout(ctx, requestTimeout)
		list, err := client.List(listCtx, scope)
		cancel()
		if err == nil {
			start := time.Now()
			watchList(ctx, client, scope, list, publish)
			if time.Since(start) > time.Second {
				failures = 1
			}
		} else if ctx.Err() == nil {
			publish(nil, err)
		}
		backoff.Sleep(ctx, relists.After(failures))
	}
}

// watchList publishes a list and then its changes, until the watch fails or ends.
func watchList(ctx context.Context, client *kube.Client, scope kube.Scope, list kube.Page, publish func(objects, error)) {
	current := objects{}
	for _, o := range list.Items {
		current[o.Name.Name] = o
	}
	publish(current, nil)

	ctx, cancel := context.WithTimeout(ctx, watchTimeout+requestTimeout)
	defer cancel()
	stream, err := client.Watch(ctx, scope, list.Version, watchTimeout)
	if err != nil {
		return
	}
	defer stream.Close()
	for {
		event, err := stream.Next()
		switch {
		case err != nil:
			return
		case event.Type == watch.Bookmark:
			continue
		case event.Type == watch.Deleted:
			delete(current, event.Object.Name.Name)
		default:
			current[event.Object.Name.Name] = event.Object
		}
		publish(current, nil)
	}
}
