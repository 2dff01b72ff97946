package main

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// workloadSizes divides each hundred Pods among workloads: a few large ones, and many of one or two.
var workloadSizes = []int{replicas, 30, 15, 10, 5, 5, 3, 3, 3, 2, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1}

func workloadOf(pod int) int {
	n := 0
	for rest := pod % 100; rest >= workloadSizes[n]; n++ {
		rest -= workloadSizes[n]
	}
	return pod/100*len(workloadSizes) + n
}

// dice draws the parts of a Pod from a fixed seed.
type dice struct{ *rand.Rand }

func (d dice) text(alphabet string, length int) string {
	text := make([]byte, length)
	for i := range text {
		text[i] = alphabet[d.IntN(len(alphabet))]
	}
	return string(text)
}

func (d dice) word() string            { return d.text("abcdefghijklmnopqrstuvwxyz", 4+d.IntN(8)) }
func (d dice) hex(length int) string   { return d.text("0123456789abcdef", length) }
func (d dice) chance(percent int) bool { return d.IntN(100) < percent }

// few is mostly small, and sometimes near most.
func (d dice) few(most int) int { return d.IntN(1 + d.IntN(most+1)) }

// newPod returns a running Pod. Those of one workload share a template, and workloads differ in shape as well as in values.
func newPod(i int) *corev1.Pod {
	template, own := dice{rand.New(rand.NewPCG(1, uint64(workloadOf(i))))}, dice{rand.New(rand.NewPCG(2, uint64(i)))}
	app, hash, tag := template.word()+"-"+template.word(), template.hex(10), fmt.Sprintf("1.%d.%d", template.IntN(40), template.IntN(10))
	owner := []string{"ReplicaSet", "ReplicaSet", "ReplicaSet", "StatefulSet", "DaemonSet"}[template.IntN(5)]
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Name: app + "-" + hash + "-" + own.hex(8), GenerateName: app + "-" + hash + "-",
		Labels:      map[string]string{nameLabel: app, versionLabel: tag, "pod-template-hash": hash},
		Annotations: map[string]string{},
		OwnerReferences: []metav1.OwnerReference{{
			APIVersion: "apps/v1", Kind: owner, Name: app + "-" + hash, UID: types.UID(template.hex(36)), Controller: new(true), BlockOwnerDeletion: new(true),
		}},
	}}
	for range template.few(8) {
		pod.Labels["example.com/"+template.word()] = template.word()
	}
	for range template.few(8) {
		pod.Annotations[template.word()+".example.com/"+template.word()] = template.hex(4 + template.few(200))
	}
	pod.Spec = template.podSpec(app, tag, "kube-api-access-"+own.hex(5))
	pod.Spec.NodeName = fmt.Sprint("node-", own.IntN(300))

	started := metav1.NewTime(time.Unix(1_750_000_000+own.Int64N(1e7), 0))
	pod.Status = corev1.PodStatus{
		Phase: corev1.PodRunning, QOSClass: corev1.PodQOSBurstable, StartTime: &started,
		HostIP: fmt.Sprintf("10.0.%d.%d", own.IntN(256), own.IntN(256)), PodIP: fmt.Sprintf("10.%d.%d.%d", 1+i>>16, i>>8&255, i&255),
	}
	status := func(c corev1.Container) corev1.ContainerStatus {
		return corev1.ContainerStatus{
			Name: c.Name, Ready: true, Started: new(true), Image: c.Image, RestartCount: int32(own.few(3)),
			ImageID: strings.Split(c.Image, ":")[0] + "@sha256:" + template.hex(64), ContainerID: "containerd://" + own.hex(64),
			State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: started}},
		}
	}
	for _, c := range pod.Spec.Containers {
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, status(c))
	}
	for _, c := range pod.Spec.InitContainers {
		done := status(c)
		done.State = corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Reason: "Completed", StartedAt: started, FinishedAt: started, ContainerID: done.ContainerID}}
		pod.Status.InitContainerStatuses = append(pod.Status.InitContainerStatuses, done)
	}
	for _, condition := range []corev1.PodConditionType{corev1.PodReadyToStartContainers, corev1.PodInitialized, corev1.PodReady, corev1.ContainersReady, corev1.PodScheduled} {
		pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{Type: condition, Status: corev1.ConditionTrue, LastTransitionTime: started})
	}
	return pod
}

func (d dice) podSpec(app, tag, token string) corev1.PodSpec {
	spec := corev1.PodSpec{ServiceAccountName: app}
	for i := range d.few(6) {
		name := fmt.Sprint(d.word(), i)
		spec.Volumes = append(spec.Volumes, corev1.Volume{Name: name, VolumeSource: []corev1.VolumeSource{
			{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: d.word()}}},
			{Secret: &corev1.SecretVolumeSource{SecretName: d.word()}},
			{EmptyDir: &corev1.EmptyDirVolumeSource{}},
			{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: d.word()}},
		}[d.IntN(4)]})
	}
	spec.Volumes = append(spec.Volumes, corev1.Volume{Name: token, VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{
		Sources: []corev1.VolumeProjection{{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token"}}},
	}}})
	for i := range 1 + d.few(2) {
		spec.Containers = append(spec.Containers, d.container(fmt.Sprint("app", i), tag, 8080+int32(i), spec.Volumes))
	}
	if d.chance(25) {
		spec.InitContainers = []corev1.Container{d.container("setup", tag, 0, spec.Volumes)}
	}
	if d.chance(30) {
		spec.NodeSelector = map[string]string{"example.com/pool": d.word()}
		spec.Tolerations = []corev1.Toleration{{Key: "example.com/" + d.word(), Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule}}
	}
	if d.chance(30) {
		spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
			{TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{nameLabel: app}}},
		}}}
	}
	return spec
}

// container has no probes or ports if port is 0.
func (d dice) container(name, tag string, port int32, volumes []corev1.Volume) corev1.Container {
	memory := *resource.NewQuantity(int64(1+d.IntN(32))<<25, resource.BinarySI)
	c := corev1.Container{
		Name: name, Image: "registry.example.com/" + d.word() + "/" + d.word() + ":" + tag,
		Resources: corev1.ResourceRequirements{
			Requests: corev1.ResourceList{"cpu": *resource.NewMilliQuantity(int64(1+d.IntN(40))*25, resource.DecimalSI), "memory": memory},
			Limits:   corev1.ResourceList{"memory": memory},
		},
	}
	for range d.few(10) {
		c.Args = append(c.Args, "--"+d.word()+"="+d.word())
	}
	for i := range d.few(36) {
		env := corev1.EnvVar{Name: strings.ToUpper(fmt.Sprint(d.word(), "_", d.word(), i))}
		switch {
		case d.chance(15):
			env.ValueFrom = &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{LocalObjectReference: corev1.LocalObjectReference{Name: d.word()}, Key: d.word()}}
		case d.chance(10):
			env.ValueFrom = &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.name"}}
		default:
			env.Value = d.word() + d.hex(d.few(40))
		}
		c.Env = append(c.Env, env)
	}
	for i, v := range volumes {
		if v.Projected != nil || d.chance(70) {
			c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: v.Name, MountPath: fmt.Sprint("/var/", d.word(), "/", i), ReadOnly: d.chance(50)})
		}
	}
	if d.chance(50) {
		c.SecurityContext = &corev1.SecurityContext{RunAsUser: new(d.Int64N(65000)), ReadOnlyRootFilesystem: new(d.chance(50)), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}}}
	}
	if port != 0 && d.chance(80) {
		c.Ports = []corev1.ContainerPort{{Name: name, ContainerPort: port}}
		c.ReadinessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/" + d.word(), Port: intstr.FromString(name)}}}
		if d.chance(50) {
			c.LivenessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(port)}}, PeriodSeconds: 5 + d.Int32N(25)}
		}
	}
	return c
}
