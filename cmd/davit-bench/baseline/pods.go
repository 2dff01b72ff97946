package main

import (
	"context"
	"log/slog"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
)

const versionLabel = "app.kubernetes.io/version"

// podController keeps a Pod's version label equal to the tag of its first container's image.
type podController struct {
	client.Client
	name  string
	first sync.Once
}

func addPodController(manager ctrl.Manager, name string) error {
	changes := predicate.Or[client.Object](predicate.GenerationChangedPredicate{}, predicate.LabelChangedPredicate{})
	return ctrl.NewControllerManagedBy(manager).Named(name).
		For(&corev1.Pod{}, builder.WithPredicates(changes)).
		Complete(&podController{Client: manager.GetClient(), name: name})
}

func (c *podController) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	var pod corev1.Pod
	if err := c.Get(ctx, request.NamespacedName, &pod); err != nil || pod.DeletionTimestamp != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	c.first.Do(func() { slog.Info("first reconcile of " + c.name + ".") })
	image := pod.Spec.Containers[0].Image
	tag := image[strings.LastIndexByte(image, ':')+1:]
	if pod.Labels[versionLabel] == tag {
		return ctrl.Result{}, nil
	}
	patch := client.MergeFrom(pod.DeepCopy())
	metav1.SetMetaDataLabel(&pod.ObjectMeta, versionLabel, tag)
	return ctrl.Result{}, client.IgnoreNotFound(c.Patch(ctx, &pod, patch))
}
