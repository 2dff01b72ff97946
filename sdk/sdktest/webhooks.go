package sdktest

import (
	"context"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit-run/davit/host"
	"github.com/davit-run/davit/sdk"
	"github.com/davit-run/davit/sdk/internal/rawjson"
)

// Answer is what the API server said to a request that a webhook may refuse.
type Answer struct {
	// Key is that of the last object that was sent.
	Key sdk.Key
	// Refusal is the API server's message, or empty if the request succeeded.
	Refusal string
	// Fields lists the fields that the refusal blames.
	Fields   []string
	Warnings []string
}

// TryApply is [Harness.Apply], but a refusal does not fail the test. It stops at the first.
func (h *Harness) TryApply(yaml string, args ...any) Answer {
	h.t.Helper()
	h.warnings.take()
	return h.answer(h.apply(yaml, args))
}

// TryDelete is [Harness.Delete], but a refusal does not fail the test.
func (h *Harness) TryDelete(key sdk.Key) Answer {
	h.t.Helper()
	h.warnings.take()
	return h.answer(key, h.delete(key))
}

func (h *Harness) answer(key sdk.Key, err error) Answer {
	h.t.Helper()
	a := Answer{Key: key, Warnings: h.warnings.take()}
	refusal, ok := err.(*apierrors.StatusError) //nolint:errorlint // client-go does not wrap it
	if !ok {
		h.check(err, "send %s", key)
		return a
	}
	a.Refusal = refusal.Error()
	if details := refusal.ErrStatus.Details; details != nil {
		for _, cause := range details.Causes {
			if cause.Field != "" {
				a.Fields = append(a.Fields, cause.Field)
			}
		}
	}
	return a
}

// Admissions returns the running host's recent admissions of an object, oldest first.
func (h *Harness) Admissions(key sdk.Key) []host.Admission {
	h.t.Helper()
	return h.Host().Admissions(key.Kind, key.Namespace, key.Name)
}

// warnings gathers what the API server says to the harness's own requests.
type warnings struct {
	mu    sync.Mutex
	texts []string
}

func (w *warnings) HandleWarningHeader(_ int, _, text string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !slices.Contains(w.texts, text) {
		w.texts = append(w.texts, text)
	}
}

func (w *warnings) take() (texts []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	texts, w.texts = w.texts, nil
	return texts
}

// withdrawWebhooks undoes what the test's hosts registered, conversions included, so that the next test starts afresh.
func (h *Harness) withdrawWebhooks() {
	if !h.servedWebhooks {
		return
	}
	ctx := context.Background()
	plugin := rawjson.String(rawjson.Get(h.manifest, "metadata", "name"))
	for _, kind := range []string{"ValidatingWebhookConfiguration", "MutatingWebhookConfiguration"} {
		configurations := h.api(sdk.Key{APIVersion: "admissionregistration.k8s.io/v1", Kind: kind})
		h.check(configurations.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: "davit.dev/plugin=" + plugin}), "withdraw the webhooks")
	}
	crds := sdk.Kind[sdk.Object]("apiextensions.k8s.io/v1", "CustomResourceDefinition")
	for _, crd := range h.List(crds, "", "") {
		if crd.Annotation("davit.dev/converted-by") != "" {
			patch := `{"metadata":{"annotations":{"davit.dev/converted-by":null}},"spec":{"conversion":{"strategy":"None","webhook":null}}}`
			_, err := h.api(crds.Key("", "")).Patch(ctx, crd.Name(), types.MergePatchType, []byte(patch), metav1.PatchOptions{})
			h.check(err, "withdraw the conversion of %s", crd.Name())
		}
	}
}
