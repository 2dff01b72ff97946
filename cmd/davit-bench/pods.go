package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
)

const (
	versionLabel = "app.kubernetes.io/version"
	// replicas is the number of Pods that share a template.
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
	text, err := c.typed.CoreV1().RESTClient().Get().Namespace(namespace).Resource("pods").Name(newPod(n-1).Name).SetHeader("Accept", "application/json").DoRaw(ctx)
	b.facts.PodBytes = len(text)
	return c, err
}

func randomText(r *rand.Rand, alphabet string, length int) string {
	text := make([]byte, length)
	for i := range text {
		text[i] = alphabet[r.IntN(len(alphabet))]
	}
	return string(text)
}

// newPod returns a running Pod of a Deployment. Names, settings and identifiers are random, from fixed seeds.
func newPod(i int) *corev1.Pod {
	const letters, hex = "abcdefghijklmnopqrstuvwxyz", "0123456789abcdef"
	group, own := rand.New(rand.NewPCG(1, uint64(i/replicas))), rand.New(rand.NewPCG(2, uint64(i)))
	app, hash, tag := randomText(group, letters, 10), randomText(group, hex, 10), fmt.Sprintf("1.%d.%d", group.IntN(40), group.IntN(10))
	token := "kube-api-access-" + randomText(own, letters, 5)
	started := metav1.NewTime(time.Unix(1_750_000_000+own.Int64N(1e7), 0))
	container := corev1.Container{
		Name: "app", Image: "registry.example.com/" + app + ":" + tag,
		Args:  []string{"--listen=:8080", "--config=/etc/" + app + "/config.yaml"},
		Ports: []corev1.ContainerPort{{Name: "http", ContainerPort: 8080}},
		Resources: corev1.ResourceRequirements{
			Requests: corev1.ResourceList{"cpu": resource.MustParse("100m"), "memory": resource.MustParse("128Mi")},
			Limits:   corev1.ResourceList{"memory": resource.MustParse("256Mi")},
		},
		ReadinessProbe: &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/readyz", Port: intstr.FromString("http")}}},
		VolumeMounts: []corev1.VolumeMount{
			{Name: "config", MountPath: "/etc/" + app},
			{Name: token, MountPath: "/var/run/secrets/kubernetes.io/serviceaccount", ReadOnly: true},
		},
	}
	for range 12 {
		container.Env = append(container.Env, corev1.EnvVar{Name: "APP_" + randomText(group, "ABCDEFGHIJKLMNOPQRSTUVWXYZ", 10), Value: randomText(group, letters, 20)})
	}
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name: app + "-" + hash + "-" + randomText(own, letters, 5), GenerateName: app + "-" + hash + "-",
			Labels:      map[string]string{nameLabel: app, versionLabel: tag, "pod-template-hash": hash},
			Annotations: map[string]string{"checksum/config": randomText(group, hex, 64), "prometheus.io/scrape": "true"},
			OwnerReferences: []metav1.OwnerReference{{
				APIVersion: "apps/v1", Kind: "ReplicaSet", Name: app + "-" + hash, UID: types.UID(randomText(group, hex, 36)), Controller: new(true), BlockOwnerDeletion: new(true),
			}},
		},
		Spec: corev1.PodSpec{
			NodeName: fmt.Sprint("node-", own.IntN(300)), ServiceAccountName: app, Containers: []corev1.Container{container},
			Volumes: []corev1.Volume{
				{Name: "config", VolumeSource: corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: app}}}},
				{Name: token, VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{
					{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token"}},
				}}}},
			},
		},
		Status: corev1.PodStatus{
			Phase: corev1.PodRunning, QOSClass: corev1.PodQOSBurstable, StartTime: &started,
			HostIP: fmt.Sprintf("10.0.%d.%d", own.IntN(256), own.IntN(256)), PodIP: fmt.Sprintf("10.1.%d.%d", i/256%256, i%256),
			ContainerStatuses: []corev1.ContainerStatus{{
				Name: "app", Ready: true, Started: new(true), Image: container.Image,
				ImageID: "registry.example.com/" + app + "@sha256:" + randomText(group, hex, 64), ContainerID: "containerd://" + randomText(own, hex, 64),
				State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: started}},
			}},
		},
	}
	for _, condition := range []corev1.PodConditionType{corev1.PodReadyToStartContainers, corev1.PodInitialized, corev1.PodReady, corev1.ContainersReady, corev1.PodScheduled} {
		pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{Type: condition, Status: corev1.ConditionTrue, LastTransitionTime: started})
	}
	return pod
}
