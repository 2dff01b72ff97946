package source

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
)

const (
	requestTimeout = 30 * time.Second
	watchTimeout   = 5 * time.Minute
	firstRetry     = 100 * time.Millisecond
	longestRetry   = 10 * time.Second
)

type objects = map[string]*unstructured.Unstructured

// follow publishes a small set of objects by name after each change, or the reason why it cannot list
// them, until ctx ends. Unlike an informer it hands every failure to its caller and logs none.
func follow(ctx context.Context, client dynamic.ResourceInterface, options metav1.ListOptions, publish func(objects, error)) {
	for delay := firstRetry; ; delay = min(2*delay, longestRetry) {
		listCtx, cancel := context.WithTimeout(ctx, requestTimeout)
		list, err := client.List(listCtx, options)
		cancel()
		switch {
		case ctx.Err() != nil:
			return
		case err != nil:
			publish(nil, err)
		default:
			start := time.Now()
			watchList(ctx, client, options, list, publish)
			if time.Since(start) > time.Second {
				delay = firstRetry
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(delay):
		}
	}
}

// watchList returns when the watch fails or ends. So with no right to watch, follow polls.
func watchList(ctx context.Context, client dynamic.ResourceInterface, options metav1.ListOptions, list *unstructured.UnstructuredList, publish func(objects, error)) {
	current := objects{}
	for i := range list.Items {
		current[list.Items[i].GetName()] = &list.Items[i]
	}
	publish(current, nil)

	ctx, cancel := context.WithTimeout(ctx, watchTimeout+requestTimeout)
	defer cancel()
	options.ResourceVersion, options.TimeoutSeconds = list.GetResourceVersion(), new(int64(watchTimeout.Seconds()))
	events, err := client.Watch(ctx, options)
	if err != nil {
		return
	}
	defer events.Stop()
	for event := range events.ResultChan() {
		object, ok := event.Object.(*unstructured.Unstructured)
		switch {
		case !ok || event.Type == watch.Error:
			return
		case event.Type == watch.Deleted:
			delete(current, object.GetName())
		default:
			current[object.GetName()] = object
		}
		publish(current, nil)
	}
}
