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

const nameLabel = "app.kubernetes.io/name"

// probe changes the images of one Deployment's Pods in turn, and watches for the labels with which a
// controller answers.
type probe struct {
	watch.Interface
	bench *bench
	edits int
	// versions holds the label that the watch last showed on each Pod.
	versions map[string]string
}

func (b *bench) newProbe(ctx context.Context) (*probe, error) {
	w, err := b.cluster.metadata.Resource(corev1.SchemeGroupVersion.WithResource("pods")).Namespace(namespace).
		Watch(ctx, metav1.ListOptions{LabelSelector: nameLabel + "=" + newPod(0).Labels[nameLabel]})
	return &probe{Interface: w, bench: b, versions: map[string]string{}}, err
}

func (p *probe) edit(ctx context.Context, tag string) error {
	name := newPod(p.edits % min(replicas, p.bench.Pods)).Name
	p.edits++
	patch := fmt.Appendf(nil, `[{"op":"replace","path":"/spec/containers/0/image","value":"registry.example.com/probe:%s"}]`, tag)
	_, err := p.bench.cluster.typed.CoreV1().Pods(namespace).Patch(ctx, name, types.JSONPatchType, patch, metav1.PatchOptions{})
	return err
}

// answer waits for the controller's next write, and returns its tag and when it was seen.
func (p *probe) answer(ctx context.Context) (tag string, at time.Time, err error) {
	at, err = await(ctx, p, func(pod *metav1.PartialObjectMetadata) bool {
		before := p.versions[pod.Name]
		tag = pod.Labels[versionLabel]
		p.versions[pod.Name] = tag
		return before != "" && before != tag
	})
	return tag, at, err
}

// roundTrip returns the time from an edit to its answer.
func (p *probe) roundTrip(ctx context.Context) (time.Duration, error) {
	tag, sent := p.bench.unique("edit"), time.Now()
	if err := p.edit(ctx, tag); err != nil {
		return 0, err
	}
	for {
		if answered, at, err := p.answer(ctx); err != nil || answered == tag {
			return at.Sub(sent), err
		}
	}
}
