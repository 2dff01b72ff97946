package kube

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/davit-run/davit/host/internal/api/backoff"
	"github.com/davit-run/davit/host/internal/api/object"
)

const (
	followListTimeout  = 30 * time.Second
	followWatchTimeout = 5 * time.Minute
)

var relists = backoff.Schedule{First: 100 * time.Millisecond, Longest: 10 * time.Second}

// Follow publishes a small set of objects by name after each change, or the reason why it cannot list
// them, until ctx ends. It lists again whenever the watch ends, so with no right to watch it polls.
func (c *Client) Follow(ctx context.Context, scope Scope, publish func(map[string]*object.Object, error)) {
	for failures := 1; ctx.Err() == nil; failures++ {
		listCtx, cancel := context.WithTimeout(ctx, followListTimeout)
		list, err := c.List(listCtx, scope)
		cancel()
		if err == nil {
			start := time.Now()
			c.watchList(ctx, scope, list, publish)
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
func (c *Client) watchList(ctx context.Context, scope Scope, list Page, publish func(map[string]*object.Object, error)) {
	current := map[string]*object.Object{}
	for _, o := range list.Items {
		current[o.Name.Name] = o
	}
	publish(current, nil)

	ctx, cancel := context.WithTimeout(ctx, followWatchTimeout+followListTimeout)
	defer cancel()
	stream, err := c.Watch(ctx, scope, list.Version, followWatchTimeout)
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
