package main

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	applyapps "k8s.io/client-go/applyconfigurations/apps/v1"
	applycore "k8s.io/client-go/applyconfigurations/core/v1"
	applymeta "k8s.io/client-go/applyconfigurations/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const fieldManager = "website"

// applyChildren sends the same requests as examples/website, unless the cached child already agrees.
func (c *websiteController) applyChildren(ctx context.Context, w *website, labels map[string]string) (*appsv1.Deployment, error) {
	owner := applymeta.OwnerReference().WithAPIVersion(websiteKind.GroupVersion().String()).WithKind(websiteKind.Kind).
		WithName(w.Name).WithUID(w.UID).WithController(true)
	options := []client.ApplyOption{client.FieldOwner(fieldManager), client.ForceOwnership}

	d := &appsv1.Deployment{}
	if err := c.Get(ctx, client.ObjectKeyFromObject(w), d); client.IgnoreNotFound(err) != nil {
		return nil, err
	}
	deployment := applyapps.Deployment(w.Name, w.Namespace).WithOwnerReferences(owner).WithSpec(applyapps.DeploymentSpec().
		WithReplicas(w.Spec.Replicas).WithSelector(applymeta.LabelSelector().WithMatchLabels(labels)).
		WithTemplate(applycore.PodTemplateSpec().WithLabels(labels).
			WithSpec(applycore.PodSpec().WithContainers(applycore.Container().WithName("web").WithImage(w.Spec.Image)))))
	if have, err := applyapps.ExtractDeployment(d, fieldManager); err != nil || !equality.Semantic.DeepEqual(have, deployment) {
		if err := c.Apply(ctx, deployment, options...); err != nil {
			return nil, err
		}
		d.Generation = *deployment.Generation
	}

	s := &corev1.Service{}
	if err := c.Get(ctx, client.ObjectKeyFromObject(w), s); client.IgnoreNotFound(err) != nil {
		return nil, err
	}
	service := applycore.Service(w.Name, w.Namespace).WithOwnerReferences(owner).
		WithSpec(applycore.ServiceSpec().WithSelector(labels).WithPorts(applycore.ServicePort().WithPort(80).WithProtocol(corev1.ProtocolTCP)))
	if have, err := applycore.ExtractService(s, fieldManager); err == nil && equality.Semantic.DeepEqual(have, service) {
		return d, nil
	}
	return d, c.Apply(ctx, service, options...)
}
