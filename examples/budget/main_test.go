//go:build !wasip1

package main

import (
	"os"
	"testing"

	"github.com/davit-run/davit/sdk"
	"github.com/davit-run/davit/sdk/sdktest"
)

func TestMain(m *testing.M) { sdktest.Main(m) }

func TestTheBudgetFollowsTheReplicas(t *testing.T) {
	// This module takes minutes to load under the race detector, so "make test" runs the plugin
	// natively, and "make test-examples" as Wasm.
	var mode []sdktest.Option
	if os.Getenv("SDKTEST_MODE") == "" {
		mode = append(mode, sdktest.Native())
	}
	h := sdktest.Start(t, mode...)
	deployment, budget := h.ApplyFile("sample.yaml"), budgets.Key("default", "shop")
	allows := func(n int64) func(*sdk.Object) bool {
		return func(b *sdk.Object) bool { return b.Int("spec.maxUnavailable") == n }
	}
	if got := h.WaitFor(budget, allows(2)).String("spec.selector.matchLabels.app"); got != "shop" {
		t.Errorf("the budget selects the app %q, want shop", got)
	}

	h.Patch(budget, `spec: {maxUnavailable: 50%}`)
	h.WaitFor(budget, allows(2))
	h.Patch(deployment, `spec: {replicas: 1}`)
	h.WaitGone(budget)
	h.Patch(deployment, `spec: {replicas: 3}`)
	h.WaitFor(budget, allows(1))
	h.Patch(deployment, `metadata: {labels: {example.davit.dev/budget: null}}`)
	h.WaitGone(budget)

	h.Apply(`{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: shop, namespace: default}, spec: {minAvailable: 1}}`)
	h.Patch(deployment, `{metadata: {labels: {example.davit.dev/budget: "true"}}, spec: {replicas: 1}}`)
	h.Idle()
	if h.Get(budget) == nil {
		t.Error("a budget that the plugin did not make was deleted")
	}
}
