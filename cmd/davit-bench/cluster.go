package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"

	"github.com/davit-run/davit/host/controlplane"
)

const (
	namespace = "default"
	// creators is the number of objects that the benchmark creates at once.
	creators = 8
)

// cluster is a control plane with clients.
type cluster struct {
	*controlplane.ControlPlane
	typed    *kubernetes.Clientset
	dynamic  *dynamic.DynamicClient
	metadata metadata.Interface
	pods     int
}

func (b *bench) startCluster(ctx context.Context) (*cluster, error) {
	plane, err := controlplane.Start(ctx, controlplane.Options{StreamingEtcd: true, NoControllerManager: true})
	if err != nil {
		return nil, err
	}
	c := &cluster{ControlPlane: plane}
	if err := c.connect(); err != nil {
		c.Stop()
		return nil, err
	}
	version, err := c.typed.ServerVersion()
	if err != nil {
		c.Stop()
		return nil, err
	}
	b.facts.Kubernetes = version.GitVersion
	return c, nil
}

func (c *cluster) connect() error {
	var errs [3]error
	config := c.RESTConfig()
	c.dynamic, errs[0] = dynamic.NewForConfig(config)
	c.metadata, errs[1] = metadata.NewForConfig(config)
	config.ContentType = runtime.ContentTypeProtobuf
	c.typed, errs[2] = kubernetes.NewForConfig(config)
	return errors.Join(errs[:]...)
}

// createEach calls create for each number from first up to end, several at a time.
func createEach(ctx context.Context, first, end int, create func(ctx context.Context, i int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(creators)
	for i := first; i < end && ctx.Err() == nil; i++ {
		group.Go(func() error { return create(ctx, i) })
	}
	return group.Wait()
}

// await reads a watch until done accepts an object, and returns when that was.
func await[T runtime.Object](ctx context.Context, w watch.Interface, done func(T) bool) (time.Time, error) {
	for {
		select {
		case event, open := <-w.ResultChan():
			object, ok := event.Object.(T)
			if !open || !ok {
				return time.Time{}, fmt.Errorf("the benchmark's watch ended: %v", event.Object)
			}
			if done(object) {
				return time.Now(), nil
			}
		case <-ctx.Done():
			return time.Time{}, fmt.Errorf("waiting for the controller's write: %w", context.Cause(ctx))
		}
	}
}
