package main

import (
	"context"
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
)

// websiteController does what examples/website does. It writes only what its cache shows to differ.
type websiteController struct{ client.Client }

func addWebsiteController(manager ctrl.Manager) error {
	// The children need no predicate: readiness comes from a Deployment's status, and a Service has no generation.
	return ctrl.NewControllerManagedBy(manager).
		For(&website{}, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Owns(&appsv1.Deployment{}).Owns(&corev1.Service{}).
		Complete(&websiteController{manager.GetClient()})
}

func (c *websiteController) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	w := &website{}
	if err := c.Get(ctx, request.NamespacedName, w); err != nil || w.DeletionTimestamp != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	write := c.updateChildren
	if *apply {
		write = c.applyChildren
	}
	d, err := write(ctx, w, map[string]string{"example.davit.dev/website": w.Name})
	if client.IgnoreAlreadyExists(err) == nil && err != nil {
		return ctrl.Result{}, nil // the cache is behind, and the child's event will bring the key back
	}
	ready := metav1.Condition{Type: "Ready", Status: metav1.ConditionFalse, Reason: "ApplyFailed", ObservedGeneration: w.Generation}
	if err != nil {
		ready.Message = err.Error()
	} else {
		up := min(d.Status.UpdatedReplicas, d.Status.AvailableReplicas)
		if d.Status.ObservedGeneration == d.Generation && up == w.Spec.Replicas && up == d.Status.Replicas {
			ready.Status = metav1.ConditionTrue
		}
		ready.Reason, ready.Message = "Rollout", fmt.Sprintf("%d of %d replicas are available", up, w.Spec.Replicas)
	}
	before := w.clone()
	w.Status.ObservedGeneration = w.Generation
	meta.SetStatusCondition(&w.Status.Conditions, ready)
	if !equality.Semantic.DeepEqual(before.Status, w.Status) {
		err = errors.Join(err, c.Status().Patch(ctx, w, client.MergeFrom(before)))
	}
	return ctrl.Result{}, err
}

func (c *websiteController) updateChildren(ctx context.Context, w *website, labels map[string]string) (*appsv1.Deployment, error) {
	name := metav1.ObjectMeta{Namespace: w.Namespace, Name: w.Name}
	d, s := &appsv1.Deployment{ObjectMeta: name}, &corev1.Service{ObjectMeta: name}
	_, err := controllerutil.CreateOrUpdate(ctx, c, d, func() error {
		d.Spec.Replicas, d.Spec.Selector, d.Spec.Template.Labels = &w.Spec.Replicas, &metav1.LabelSelector{MatchLabels: labels}, labels
		pod := &d.Spec.Template.Spec
		if len(pod.Containers) == 0 {
			pod.Containers = []corev1.Container{{Name: "web"}}
		}
		pod.Containers[0].Image = w.Spec.Image
		return ctrl.SetControllerReference(w, d, c.Scheme(), controllerutil.WithBlockOwnerDeletion(false))
	})
	if err != nil {
		return nil, err
	}
	_, err = controllerutil.CreateOrUpdate(ctx, c, s, func() error {
		if len(s.Spec.Ports) == 0 {
			s.Spec.Ports = make([]corev1.ServicePort, 1)
		}
		s.Spec.Selector, s.Spec.Ports[0].Port = labels, 80
		return ctrl.SetControllerReference(w, s, c.Scheme(), controllerutil.WithBlockOwnerDeletion(false))
	})
	return d, err
}
