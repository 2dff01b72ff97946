package main

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
)

// probe changes the image of one Pod, and watches for the label with which a controller answers.
type probe struct {
	watch.Interface
	bench *bench
	name  string
}

func (b *bench) newProbe(ctx context.Context) (*probe, error) {
	name := newPod(0).Name
	w, err := b.cluster.metadata.Resource(corev1.SchemeGroupVersion.WithResource("pods")).Namespace(namespace).
		Watch(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + name})
	return &probe{w, b, name}, err
}

func (p *probe) edit(ctx context.Context, tag string) error {
	patch := fmt.Appendf(nil, `[{"op":"replace","path":"/spec/containers/0/image","value":"registry.example.com/probe:%s"}]`, tag)
	_, err := p.bench.cluster.typed.CoreV1().Pods(namespace).Patch(ctx, p.name, types.JSONPatchType, patch, metav1.PatchOptions{})
	return err
}

// roundTrip returns the time from an edit to its answer.
func (p *probe) roundTrip(ctx context.Context) (time.Duration, error) {
	tag, sent := p.bench.unique("edit"), time.Now()
	if err := p.edit(ctx, tag); err != nil {
		return 0, err
	}
	answered, err := await(ctx, p, func(pod *metav1.PartialObjectMetadata) bool { return pod.Labels[versionLabel] == tag })
	return answered.Sub(sent), err
}
