//go:build assemblyscript

// These tests need the module that "npm run build" makes. "make test-examples" does both.
package test

import (
	"strings"
	"testing"

	"github.com/davit-run/davit/sdk"
	"github.com/davit-run/davit/sdk/sdktest"
)

func TestMain(m *testing.M) { sdktest.Main(m) }

const (
	tally = `{apiVersion: v1, kind: ConfigMap, metadata: {name: tally, labels: {example.davit.dev/tally: "true"}}, data: {apiVersion: %q, kind: %q}}`
	pod   = `{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {containers: [{name: c, image: nginx}]}}`
)

func counts(want string) func(*sdk.Object) bool {
	return func(o *sdk.Object) bool { return o.String("data.count") == want && !o.Has("data.problem") }
}

func complains(about string) func(*sdk.Object) bool {
	return func(o *sdk.Object) bool {
		return strings.Contains(o.String("data.problem"), about) && !o.Has("data.count")
	}
}

func TestTheCountFollowsAWatchThatLastsAsLongAsTheTally(t *testing.T) {
	h := sdktest.Start(t, sdktest.Dir(".."))
	if open := h.Proxy().OpenWatches("pods"); open != 0 {
		t.Fatalf("%d watches on pods are open before any tally asks for one", open)
	}
	key := h.Apply(tally, "v1", "Pod")
	h.WaitFor(key, counts("0"))

	first := h.Apply(pod, "a")
	h.Apply(pod, "b")
	h.WaitFor(key, counts("2"))
	h.EndTerm()
	h.Delete(first)
	h.WaitFor(key, counts("1"))

	h.Apply(tally, "v1", "Service")
	h.WaitFor(key, counts("0"))
	h.Eventually("the watch on pods was replaced", func() bool { return h.Proxy().OpenWatches("pods") == 0 })
	h.Delete(key)
	h.Eventually("the watch on services has ended", func() bool { return h.Proxy().OpenWatches("services") == 0 })
}

func TestAKindThatCannotBeCountedIsReported(t *testing.T) {
	h := sdktest.Start(t, sdktest.Dir(".."))
	key := h.Apply(tally, "v1", "Secret")
	h.WaitFor(key, complains("secrets"))

	h.Apply(tally, "v1", "Größe \"<\\\n😀")
	h.WaitFor(key, complains("Größe"))

	h.Apply(tally, "example.davit.dev/v1", "Website")
	h.WaitFor(key, complains("Website"))
	h.ApplyFile("../../website/crds/website.yaml")
	h.WaitFor(key, counts("0"))
}

func TestTheSampleCountsTheDefaultNamespacesService(t *testing.T) {
	h := sdktest.Start(t, sdktest.Dir(".."))
	h.WaitFor(h.ApplyFile("../sample.yaml"), counts("1"))
}
