//go:build !wasip1

package main

import (
	"context"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/davit-run/davit/sdk"
	"github.com/davit-run/davit/sdk/sdktest"
)

func TestMain(m *testing.M) { sdktest.Main(m) }

const (
	listed   = "example.com/listed"
	unlisted = "example.com/unlisted"
)

// newNamespace makes a namespace with the finalizer kubernetes, and others.
func newNamespace(h *sdktest.Harness, name, force string, finalizers ...string) sdk.Key {
	return h.Apply(`{apiVersion: v1, kind: Namespace, metadata: {name: %s-%s, annotations: {%s: %q}}, spec: {finalizers: [%s]}}`,
		h.Namespace, name, forceAnnotation, force, strings.Join(finalizers, ", "))
}

// slowPod is on a node that does not exist, so once deleted it takes all of its grace period.
func slowPod(h *sdktest.Harness, ns sdk.Key) sdk.Key {
	return h.Apply(`{apiVersion: v1, kind: Pod, metadata: {name: slow, namespace: %s},
		spec: {nodeName: nowhere, terminationGracePeriodSeconds: 600, containers: [{name: c, image: i}]}}`, ns.Name)
}

func wantFinalizers(t *testing.T, h *sdktest.Harness, ns sdk.Key, want ...string) {
	t.Helper()
	h.Idle()
	o := h.Get(ns)
	if o == nil {
		t.Fatalf("%s is gone", ns)
	}
	if got := slices.Sorted(slices.Values(o.Strings("spec.finalizers"))); !slices.Equal(got, want) {
		t.Errorf("%s has the finalizers %q, want %q", ns, got, want)
	}
}

func waitMessage(h *sdktest.Harness, ns sdk.Key, reason, text string) {
	h.Eventually(ns.Name+" has a "+reason+" Event that mentions "+text, func() bool {
		return slices.ContainsFunc(h.Events(ns), func(e *sdk.Object) bool {
			return e.String("reason") == reason && strings.Contains(e.String("message"), text)
		})
	})
}

func TestANamespaceThatIsOnlySlowKeepsEveryFinalizer(t *testing.T) {
	h := sdktest.Start(t, sdktest.Spec(`{config: {gracePeriod: 1s}, finalizers: [kubernetes, `+listed+`]}`))
	slow, forced := newNamespace(h, "slow", "", listed), newNamespace(h, "forced", "true", listed)
	slowPod(h, forced)
	pod := slowPod(h, slow)
	h.Delete(slow)
	h.Delete(forced)

	h.WaitCondition(slow, "NamespaceDeletionDiscoveryFailure", false)
	waitMessage(h, slow, "Slow", "nothing blocks it")
	waitMessage(h, forced, "NotForced", "a Pod remains")
	wantFinalizers(t, h, slow, listed, kubernetes)
	wantFinalizers(t, h, forced, listed, kubernetes)
	for _, e := range h.Events(slow) {
		if e.String("type") == "Warning" {
			t.Errorf("got a warning: %s", e.String("message"))
		}
	}

	h.Delete(pod)
	h.Patch(slow, `metadata: {labels: {look: again}}`) // the namespace controller does not watch Pods
	h.WaitGone(slow)
}

func TestAnotherPartysFinalizerIsNamedAndRemovedOnlyIfListedAndOverdue(t *testing.T) {
	h := sdktest.Start(t, sdktest.Spec(`finalizers: [`+listed+`]`))
	ours, mixed := newNamespace(h, "ours", "", listed), newNamespace(h, "mixed", "true", unlisted, listed)
	active := newNamespace(h, "active", "true", listed)
	h.Patch(mixed, `metadata: {labels: {kept: "yes"}, finalizers: [`+listed+`]}`)
	h.Delete(ours)
	h.Delete(mixed)
	waitMessage(h, ours, "Waiting", listed)
	waitMessage(h, mixed, "Waiting", unlisted)
	wantFinalizers(t, h, ours, listed)

	h.SetConfig(`gracePeriod: 0s`)
	h.WaitGone(ours)
	waitMessage(h, mixed, "Stuck", unlisted)
	waitMessage(h, mixed, "FinalizerRemoved", listed)
	wantFinalizers(t, h, mixed, unlisted)
	wantFinalizers(t, h, active, listed, kubernetes)
	if o := h.Get(mixed); o.Label("kept") != "yes" || len(o.Strings("metadata.finalizers")) != 1 {
		t.Error("the namespace's metadata was changed")
	}

	// Nothing else would let this one go.
	client := corev1.NewForConfigOrDie(h.RESTConfig()).Namespaces()
	ns, err := client.Get(context.Background(), mixed.Name, metav1.GetOptions{})
	if err == nil {
		ns.Spec.Finalizers = nil
		_, err = client.Finalize(context.Background(), ns, metav1.UpdateOptions{})
	}
	if err != nil {
		t.Fatal(err)
	}
	waitMessage(h, mixed, "Stuck", "waits for metadata.finalizers")
}

func TestAnUnavailableAPIIsNamedAndOverriddenOnlyByForce(t *testing.T) {
	h := sdktest.Start(t, sdktest.Spec(`{config: {gracePeriod: 0s}, finalizers: [`+listed+`]}`))
	api := h.Apply(`{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.absent.example.com}, spec: {group: absent.example.com,
		version: v1, groupPriorityMinimum: 100, versionPriority: 1, insecureSkipTLSVerify: true, service: {namespace: default, name: absent}}}`)
	h.WaitCondition(api, "Available", false)
	plain, forced := newNamespace(h, "plain", "", listed), newNamespace(h, "forced", "true", listed)
	h.Delete(plain)
	h.Delete(forced)

	waitMessage(h, plain, "Stuck", "absent.example.com/v1")
	waitMessage(h, forced, "Stuck", "absent.example.com/v1")
	waitMessage(h, forced, "NotForced", kubernetes)
	wantFinalizers(t, h, forced, listed, kubernetes)

	h.SetSpec(`finalizers: [kubernetes, ` + listed + `]`)
	h.WaitGone(forced)
	waitMessage(h, forced, "Forced", "strand content")
	wantFinalizers(t, h, plain, listed, kubernetes)
}
