package main

import (
	"context"
	"errors"
	"flag"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

var (
	webhookPort = flag.Int("webhook-port", 0, "port of the webhooks, on loopback")
	certDir     = flag.String("webhook-cert-dir", "", "folder with tls.crt and tls.key")
)

// podWebhooks set a Pod's version label to the tag of its first container's image, and refuse the tag latest.
type podWebhooks struct{}

func addPodWebhooks(manager ctrl.Manager) error {
	return ctrl.NewWebhookManagedBy(manager, &corev1.Pod{}).WithDefaulter(podWebhooks{}).WithValidator(podWebhooks{}).Complete()
}

func (podWebhooks) Default(_ context.Context, pod *corev1.Pod) error {
	image := pod.Spec.Containers[0].Image
	metav1.SetMetaDataLabel(&pod.ObjectMeta, versionLabel, image[strings.LastIndexByte(image, ':')+1:])
	return nil
}

func (podWebhooks) ValidateCreate(_ context.Context, pod *corev1.Pod) (admission.Warnings, error) {
	if strings.HasSuffix(pod.Spec.Containers[0].Image, ":latest") {
		return nil, errors.New("spec.containers[0].image: must name a version")
	}
	return nil, nil
}

func (podWebhooks) ValidateUpdate(context.Context, *corev1.Pod, *corev1.Pod) (admission.Warnings, error) {
	return nil, nil
}

func (podWebhooks) ValidateDelete(context.Context, *corev1.Pod) (admission.Warnings, error) {
	return nil, nil
}
