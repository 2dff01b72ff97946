//go:build !wasip1

package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/davit-run/davit/sdk"
	"github.com/davit-run/davit/sdk/sdktest"
)

func TestMain(m *testing.M) { sdktest.Main(m) }

const configMaps = `{apiVersion: v1, kind: ConfigMap}`

func applyPolicy(h *sdktest.Harness, name, spec string) sdk.Key {
	return h.Apply(`{apiVersion: janitor.davit.dev/v1alpha1, kind: CleanupPolicy, metadata: {name: %s}, spec: {%s}}`, name, spec)
}

// here is the spec of a policy for the test's namespace.
func here(h *sdktest.Harness, resources string) string {
	return fmt.Sprintf("namespaces: [%s], resources: [%s]", h.Namespace, resources)
}

func configMap(h *sdktest.Harness, name, ttl, labels string) sdk.Key {
	return h.Apply(`{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, labels: {%s}, annotations: {%s: %q}}}`, name, labels, ttlAnnotation, ttl)
}

func wantKept(t *testing.T, h *sdktest.Harness, keys ...sdk.Key) {
	t.Helper()
	h.Idle()
	for _, key := range keys {
		if o := h.Get(key); o == nil || o.Has("metadata.deletionTimestamp") {
			t.Errorf("%s was deleted", key)
		}
	}
}

func TestOnlyExpiredObjectsInAPolicysScopeAreDeleted(t *testing.T) {
	h := sdktest.Start(t)
	h.WaitCondition(applyPolicy(h, "p", here(h, configMaps)+", selector: {matchLabels: {scratch: ok}}"), "Ready", true)
	young, unreadable := configMap(h, "young", "7d", "scratch: ok"), configMap(h, "unreadable", "106752d", "scratch: ok")
	kept := []sdk.Key{
		young, unreadable, configMap(h, "unselected", "0s", ""),
		h.Apply(`{apiVersion: v1, kind: ConfigMap, metadata: {name: no-ttl, labels: {scratch: ok}}}`),
		h.Apply(`{apiVersion: v1, kind: ConfigMap, metadata: {name: elsewhere, namespace: default, labels: {scratch: ok}, annotations: {%s: 0s}}}`, ttlAnnotation),
	}
	daily := configMap(h, "daily", "1d", "scratch: ok")
	h.Advance(23 * time.Hour)
	wantKept(t, h, daily)
	h.Advance(time.Hour)
	h.WaitGone(daily)
	wantKept(t, h, kept...)
	if message := h.WaitEvent(unreadable, "InvalidTTL"); !strings.Contains(message, "106752d") {
		t.Errorf("the Event does not quote the TTL: %s", message)
	}

	h.EndTerm()
	h.Advance(5 * 24 * time.Hour)
	wantKept(t, h, young)
	h.Advance(24 * time.Hour)
	h.WaitGone(young)
}

func TestADryRunDeletesNothingAndProtectsNothing(t *testing.T) {
	h := sdktest.Start(t)
	dry := applyPolicy(h, "a-dry", here(h, configMaps)+", dryRun: true")
	first, second := configMap(h, "first", "0s", "real: ok"), configMap(h, "second", "0s", "")
	h.WaitEvent(first, "WouldDelete")
	wantKept(t, h, first, second)

	applyPolicy(h, "b-real", here(h, configMaps)+", selector: {matchExpressions: [{key: real, operator: Exists}]}")
	h.WaitGone(first)
	wantKept(t, h, second)

	h.Patch(dry, `spec: {dryRun: false}`)
	h.WaitGone(second)
}

func TestAWatchEndsWithTheLastPolicyThatNamesItsKind(t *testing.T) {
	h := sdktest.Start(t)
	const pods = `{apiVersion: v1, kind: Pod}`
	applyPolicy(h, "a", here(h, pods))
	b := applyPolicy(h, "b", here(h, pods))
	h.WaitCondition(b, "Ready", true)
	h.WaitCondition(applyPolicy(h, "a", here(h, configMaps)), "Ready", true)
	h.Idle()
	if n := h.Proxy().OpenWatches("pods"); n != 1 {
		t.Errorf("%d watches on Pods are open, want 1", n)
	}

	h.Delete(b)
	h.Eventually("the watch on Pods ends", func() bool { return h.Proxy().OpenWatches("pods") == 0 })
	wantKept(t, h, h.Apply(`{apiVersion: v1, kind: Pod, metadata: {name: p, annotations: {%s: 0s}}, spec: {containers: [{name: c, image: i}]}}`, ttlAnnotation))
}

func TestStatusReportsEachKindAndAMissingKindStartsByItself(t *testing.T) {
	h := sdktest.Start(t)
	key := applyPolicy(h, "p", here(h, configMaps+`, {apiVersion: v1, kind: Secret}, {apiVersion: example.davit.dev/v1, kind: Website}`))
	waitStates := func(want ...string) {
		t.Helper()
		h.WaitFor(key, func(p *sdk.Object) bool {
			return slices.EqualFunc(p.Items("status.resources"), want, func(r *sdk.Object, w string) bool { return r.String("state")+" "+r.String("reason") == w })
		})
	}
	waitStates("Watching ", "Refused Denied", "Waiting KindNotServed")
	h.WaitCondition(key, "Ready", false)

	h.ApplyFile("../../examples/website/crds/website.yaml")
	waitStates("Watching ", "Refused Denied", "Watching ")
	h.WaitGone(h.Apply(`{apiVersion: example.davit.dev/v1, kind: Website, metadata: {name: w, annotations: {%s: 0s}}, spec: {image: i}}`, ttlAnnotation))

	h.Patch(key, `spec: {selector: {matchLabels: {a: "b,c"}}}`)
	if c := h.WaitCondition(key, "Ready", false); c.Reason != "InvalidSelector" {
		t.Errorf("got the reason %s, want InvalidSelector", c.Reason)
	}
}

func TestAJobsPodsGoWithIt(t *testing.T) {
	h := sdktest.Start(t)
	job := h.Apply(`{apiVersion: batch/v1, kind: Job, metadata: {name: j, annotations: {%s: 0s}},
		spec: {template: {spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}}`, ttlAnnotation)
	pod := h.Apply(`{apiVersion: v1, kind: Pod, metadata: {name: p, ownerReferences: [{apiVersion: batch/v1, kind: Job, name: j, uid: %q}]},
		spec: {containers: [{name: c, image: i}]}}`, h.Get(job).String("metadata.uid"))
	applyPolicy(h, "p", here(h, `{apiVersion: batch/v1, kind: Job}`))
	h.WaitGone(pod)
}

func TestAnObjectThatWasReplacedOrExtendedUnseenIsSpared(t *testing.T) {
	h := sdktest.Start(t)
	policy := applyPolicy(h, "p", here(h, configMaps)+", dryRun: true")
	replaced, extended := configMap(h, "replaced", "0s", ""), configMap(h, "extended", "0s", "")
	h.WaitEvent(replaced, "WouldDelete")
	h.WaitEvent(extended, "WouldDelete")

	h.Hold("configmaps")
	h.Delete(replaced)
	configMap(h, "replaced", "7d", "")
	configMap(h, "extended", "7d", "")
	h.Patch(policy, `spec: {dryRun: false}`)
	for _, key := range []sdk.Key{replaced, extended} {
		h.Eventually("the janitor tries to delete "+key.Name, func() bool {
			for _, run := range h.Reconciles(key) {
				if len(run.Writes) > 0 {
					return true
				}
			}
			return false
		})
	}
	h.Release("configmaps")
	wantKept(t, h, replaced, extended)
}

func TestANamespaceIsDeletedOnlyByAPolicyThatNamesTheKind(t *testing.T) {
	h := sdktest.Start(t, sdktest.Spec(`permissions: [{apiGroups: ["*"], resources: ["*"], verbs: [list, watch, patch, delete]}]`))
	ns := h.Apply(`{apiVersion: v1, kind: Namespace, metadata: {name: %s, annotations: {%s: 0s}}}`, h.NewNamespace(""), ttlAnnotation)
	h.WaitCondition(applyPolicy(h, "contents", "namespaces: ["+ns.Name+"], resources: ["+configMaps+"]"), "Ready", true)
	wantKept(t, h, ns)

	applyPolicy(h, "namespaces", `resources: [{apiVersion: v1, kind: Namespace}]`)
	h.Eventually("the namespace is deleted", func() bool {
		o := h.Get(ns)
		return o == nil || o.Has("metadata.deletionTimestamp")
	})
}
