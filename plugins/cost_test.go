//go:build !wasip1

// Package plugins measures what a change costs each shipped plugin, in a cluster and in one ten times as large.
package plugins

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/davit-run/davit/sdk"
	"github.com/davit-run/davit/sdk/sdktest"
)

func TestMain(m *testing.M) { sdktest.Main(m) }

// cost is what a host has spent. Lists are left out of its requests, since waiting for it to be idle makes some.
type cost struct{ reconciles, seconds, requests float64 }

func spent(b *testing.B, h *sdktest.Harness) (c cost) {
	h.Idle()
	metrics := httptest.NewRecorder()
	h.Host().Handler().ServeHTTP(metrics, httptest.NewRequestWithContext(b.Context(), http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(metrics.Body.String()) {
		name, _, _ := strings.Cut(line, "{")
		value, _ := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndex(line, " "):]), 64) // a comment has none
		switch name {
		case "davit_reconcile_duration_seconds_count":
			c.reconciles += value
		case "davit_reconcile_duration_seconds_sum":
			c.seconds += value
		}
	}
	for _, r := range h.Proxy().Requests() {
		if r.Resource != "" && r.Resource != "leases" && r.Verb != "list" && r.Verb != "watch" {
			c.requests++
		}
	}
	return c
}

// measure reports the mean cost of a change, which is made once beforehand to warm the plugin up.
func measure(b *testing.B, h *sdktest.Harness, change func(turn int)) {
	change(0)
	before, turns := spent(b, h), 0
	for b.Loop() {
		turns++
		change(turns)
		h.Idle()
	}
	after := spent(b, h)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric((after.reconciles-before.reconciles)/float64(turns), "reconciles/op")
	b.ReportMetric((after.requests-before.requests)/float64(turns), "requests/op")
	b.ReportMetric(1000*(after.seconds-before.seconds)/float64(turns), "reconcile-ms/op")
}

// atSizes runs a benchmark with a stopped host for n, and for ten times that.
func atSizes(b *testing.B, plugin string, n int, run func(b *testing.B, h *sdktest.Harness, n int)) {
	for _, n := range []int{n, 10 * n} {
		b.Run(strconv.Itoa(n), func(b *testing.B) { run(b, sdktest.Start(b, sdktest.Dir(plugin), sdktest.Stopped()), n) })
	}
}

const configMap = `{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, annotations: {%s}}, data: {k: v%d}}`

func BenchmarkReloader(b *testing.B) {
	const deployment = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s, labels: {reloader.davit.dev/enabled: "true"}}, spec: {replicas: 0,
		selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, envFrom: [{configMapRef: {name: %s}}]}]}}}}`
	setUp := func(h *sdktest.Harness, n int) (shared sdk.Key) {
		for i := range n {
			h.Apply(deployment, fmt.Sprint("d", i), "shared")
		}
		shared = h.Apply(configMap, "shared", "", 0)
		h.StartHost()
		return shared
	}
	b.Run("RestartOne", func(b *testing.B) {
		atSizes(b, "reloader", 200, func(b *testing.B, h *sdktest.Harness, n int) {
			key := h.Apply(deployment, "one", "own")
			setUp(h, n)
			measure(b, h, func(turn int) {
				h.Apply(configMap, "own", "", turn)
				h.Advance(20 * time.Second)
				h.Patch(key, fmt.Sprintf(`status: {observedGeneration: %d}`, h.Get(key).Int("metadata.generation")), "status")
				h.Advance(20 * time.Second)
			})
		})
	})
	b.Run("LabelShared", func(b *testing.B) {
		atSizes(b, "reloader", 200, func(b *testing.B, h *sdktest.Harness, n int) {
			shared := setUp(h, n)
			measure(b, h, func(turn int) { h.Patch(shared, fmt.Sprintf(`metadata: {labels: {turn: t%d}}`, turn)) })
		})
	})
}

func BenchmarkJanitor(b *testing.B) {
	const policy = `{apiVersion: janitor.davit.dev/v1alpha1, kind: CleanupPolicy, metadata: {name: %s}, spec: {resources: [{apiVersion: v1, kind: ConfigMap}], namespaces: [%s]}}`
	setUp := func(h *sdktest.Harness, objects, otherPolicies int) {
		for i := range objects {
			h.Apply(configMap, fmt.Sprint("c", i), "janitor.davit.dev/ttl: 7d", 0)
		}
		for i := range otherPolicies {
			h.Apply(policy, fmt.Sprint("other-", i), fmt.Sprint("empty-", i))
		}
		h.Apply(policy, "scratch", h.Namespace)
		h.StartHost()
	}
	b.Run("DeleteOne", func(b *testing.B) {
		atSizes(b, "janitor", 300, func(b *testing.B, h *sdktest.Harness, n int) {
			setUp(h, n, 0)
			measure(b, h, func(int) { h.WaitGone(h.Apply(configMap, "expired", "janitor.davit.dev/ttl: 0s", 0)) })
		})
	})
	for _, others := range []int{0, 89} {
		b.Run(fmt.Sprint("StartWith3000/policies=", others+1), func(b *testing.B) {
			h := sdktest.Start(b, sdktest.Dir("janitor"), sdktest.Stopped())
			setUp(h, 3000, others)
			measure(b, h, func(int) { h.EndTerm() })

			h.Advance(7 * 24 * time.Hour)
			b.ReportMetric(float64(strings.Count(h.Log(), "msg=deleted ")), "deletions-logged")
		})
	}
}

func BenchmarkMirror(b *testing.B) {
	b.Run("AddNamespace", func(b *testing.B) {
		atSizes(b, "mirror", 100, func(b *testing.B, h *sdktest.Harness, n int) {
			labels := `{mirror.davit.dev/accept: "true", size: ` + h.Namespace + `}`
			for range n {
				h.NewNamespace(labels)
			}
			key := h.Apply(configMap, "source", "mirror.davit.dev/to: size="+h.Namespace, 0)
			h.StartHost()
			measure(b, h, func(int) {
				key.Namespace = h.NewNamespace(labels)
				h.WaitFor(key, nil)
			})
		})
	})
}
