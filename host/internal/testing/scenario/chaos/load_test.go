//go:build unix

package chaos

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/davit-run/davit/host/internal/testing/hosttest"
)

const (
	namespace   = "default" // where the roster lives
	memberLabel = "example.davit.dev/member"
	editPeriod  = 50 * time.Millisecond
)

func websites() dynamic.ResourceInterface {
	return untyped.Resource(schema.GroupVersionResource{Group: "example.davit.dev", Version: "v1", Resource: "websites"}).Namespace(namespace)
}

func createWebsite(ctx context.Context, prefix string) error {
	_, err := websites().Create(ctx, &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "example.davit.dev/v1", "kind": "Website",
		"metadata": map[string]any{"generateName": prefix}, "spec": map[string]any{"image": "web:0", "replicas": 1},
	}}, metav1.CreateOptions{})
	return err
}

// setRosterKey sets a key to a JSON value. null removes it.
func setRosterKey(ctx context.Context, key, value string) error {
	configMaps := typed.CoreV1().ConfigMaps(namespace)
	_, err := configMaps.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "roster"}}, metav1.CreateOptions{})
	if err == nil || apierrors.IsAlreadyExists(err) {
		_, err = configMaps.Patch(ctx, "roster", types.MergePatchType, fmt.Appendf(nil, `{"data":{%q:%s}}`, key, value), metav1.PatchOptions{})
	}
	return err
}

// edit makes one random change: to a Website, the roster, or something that the plugins must repair.
func edit(ctx context.Context, random *rand.Rand) error {
	kind, n := random.IntN(100), random.IntN(1000)
	key := fmt.Sprint("key-", n%8)
	switch configMaps := typed.CoreV1().ConfigMaps(namespace); {
	case kind < 15:
		return setRosterKey(ctx, key, `"present"`)
	case kind < 25:
		return setRosterKey(ctx, key, "null")
	case kind < 29:
		return configMaps.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: memberLabel + "=" + key})
	case kind < 30:
		return configMaps.Delete(ctx, "roster", metav1.DeleteOptions{})
	}
	sites, err := websites().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	if len(sites.Items) < 10 {
		return createWebsite(ctx, "site-")
	}
	switch name := sites.Items[n%len(sites.Items)].GetName(); {
	case kind < 34:
		err = websites().Delete(ctx, name, metav1.DeleteOptions{})
	case kind < 38:
		err = typed.CoreV1().Services(namespace).Delete(ctx, name, metav1.DeleteOptions{})
	case kind < 45:
		_, err = typed.AppsV1().Deployments(namespace).Patch(ctx, name, types.MergePatchType, []byte(`{"spec":{"replicas":99}}`), metav1.PatchOptions{})
	default:
		_, err = websites().Patch(ctx, name, types.MergePatchType, fmt.Appendf(nil, `{"spec":{"image":"web:%d","replicas":%d}}`, n, 1+n%5), metav1.PatchOptions{})
	}
	return err
}

// startEdits edits steadily. The function that it returns stops that and waits for convergence.
func startEdits(t *testing.T, seed uint64) (settle func()) {
	ctx, stop := context.WithCancel(t.Context())
	var editor sync.WaitGroup
	t.Cleanup(editor.Wait)
	edits := 0
	editor.Go(func() {
		random, tick := rand.New(rand.NewPCG(seed, 1)), time.NewTicker(editPeriod)
		defer tick.Stop()
		for ; ctx.Err() == nil; <-tick.C {
			// Edits fail while the API server is down. Convergence is judged from what it holds.
			if edit(t.Context(), random) == nil {
				edits++
			}
		}
	})
	return func() {
		t.Helper()
		stop()
		editor.Wait()
		awaitConvergence(t)
		t.Logf("converged after %d edits", edits)
	}
}

func awaitConvergence(t *testing.T) {
	t.Helper()
	hosttest.Await(t, func() error { return errors.Join(websitesConverged(t.Context()), rosterConverged(t.Context())) })
}

func websitesConverged(ctx context.Context) error {
	sites, err1 := websites().List(ctx, metav1.ListOptions{})
	deployments, err2 := typed.AppsV1().Deployments(namespace).List(ctx, metav1.ListOptions{})
	services, err3 := typed.CoreV1().Services(namespace).List(ctx, metav1.ListOptions{FieldSelector: "metadata.name!=kubernetes"})
	if err := errors.Join(err1, err2, err3); err != nil {
		return err
	}
	want, got := map[string]string{}, map[string]string{}
	live := map[types.UID]bool{}
	for _, site := range sites.Items {
		image, _, _ := unstructured.NestedString(site.Object, "spec", "image")
		replicas, _, _ := unstructured.NestedInt64(site.Object, "spec", "replicas")
		observed, _, _ := unstructured.NestedInt64(site.Object, "status", "observedGeneration")
		live[site.GetUID()] = true
		want["Deployment "+site.GetName()] = fmt.Sprint(site.GetUID(), " ", image, " ", replicas)
		want["Service "+site.GetName()] = string(site.GetUID())
		want["Website "+site.GetName()], got["Website "+site.GetName()] = fmt.Sprint(site.GetGeneration()), fmt.Sprint(observed)
	}
	child := func(kind string, o metav1.Object, state string) {
		var owner types.UID
		if ref := metav1.GetControllerOf(o); ref != nil {
			owner = ref.UID
		}
		// Removing the children of a Website that is gone is the garbage collector's job.
		if owner == "" || live[owner] || plane.HasControllerManager() {
			got[kind+" "+o.GetName()] = string(owner) + state
		}
	}
	for _, d := range deployments.Items {
		child("Deployment", &d, fmt.Sprint(" ", d.Spec.Template.Spec.Containers[0].Image, " ", *d.Spec.Replicas))
	}
	for _, s := range services.Items {
		child("Service", &s, "")
	}
	var differences []error
	for _, name := range slices.Concat(slices.Collect(maps.Keys(want)), slices.Collect(maps.Keys(got))) {
		differences = append(differences, hosttest.Expect(got[name] == want[name], "%s has %q, want %q", name, got[name], want[name]))
	}
	return errors.Join(differences...)
}

func rosterConverged(ctx context.Context) error {
	all, err := typed.CoreV1().ConfigMaps(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	var keys, members []string
	for _, c := range all.Items {
		if key, ok := c.Labels[memberLabel]; ok {
			members = append(members, key)
		} else if c.Name == "roster" {
			keys = slices.Sorted(maps.Keys(c.Data))
		}
	}
	slices.Sort(members)
	return hosttest.Expect(slices.Equal(keys, members), "the roster has %q, and the members are %q", keys, members)
}
