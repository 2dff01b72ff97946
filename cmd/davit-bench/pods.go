package main

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	versionLabel = "app.kubernetes.io/version"
	// replicas is the number of Pods in the first workload.
	replicas = 10
)

// withPods returns the shared cluster, with n Pods, and with the first Pod controller ready to run.
func (b *bench) withPods(ctx context.Context, n int) (_ *cluster, err error) {
	if b.cluster == nil {
		b.cluster, err = b.startCluster(ctx)
		if err != nil {
			return nil, err
		}
		if err := b.prepare(ctx, b.cluster, podControllers(1)); err != nil {
			return nil, err
		}
	}
	c := b.cluster
	if c.pods == n {
		return c, nil
	}
	b.logf("Creating Pods, up to %d", n)
	pods := c.typed.CoreV1().Pods(namespace)
	err = createEach(ctx, c.pods, n, func(ctx context.Context, i int) error {
		want := newPod(i)
		pod, err := pods.Create(ctx, want, metav1.CreateOptions{FieldManager: "kube-controller-manager"})
		if err == nil {
			pod.Status = want.Status
			_, err = pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{FieldManager: "kubelet"})
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("creating Pods: %w", err)
	}
	c.pods = n
	sample := min(n, 500)
	text, err := c.typed.CoreV1().RESTClient().Get().Namespace(namespace).Resource("pods").Param("limit", fmt.Sprint(sample)).SetHeader("Accept", "application/json").DoRaw(ctx)
	b.facts.PodBytes = len(text) / sample
	return c, err
}
