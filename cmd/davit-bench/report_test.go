package main

import (
	"io"
	"strings"
	"testing"
)

func TestTheReportShowsMediansSpreadAndMissedTargets(t *testing.T) {
	b := &bench{settings: settings{Runs: 3, Pods: 10000}, samples: map[string]map[side][]float64{
		"start.memory":   {davit: {90e6, 400e6, 100e6}, baseline: {1100e6, 1000e6, 900e6}, stripped: {200e6}},
		"edit.p50":       {davit: {0.004, 0.002}, baseline: {0.002}},
		"fewPods.memory": {davit: {25e6}, baseline: {50e6}},
	}}
	text := b.report().markdown()
	for _, want := range []string{
		"| 100 MB (90.0–400) | 1,000 MB (900–1,100) | 0.100 | 0.5 | met |",
		"| 3.00 ms (2.00–4.00) | 2.00 ms (2.00–2.00) | 1.50 | 1.25 | **missed** |",
		"| `managedFields` stripped | 200 MB (200–200) | 0.500 |",
		"| 1,000 to 10,000 Pods, memory | 25.0 MB (25.0–25.0) | 100 MB (90.0–400) | 4.00 | 20.0 |",
	} {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in:\n%s", want, text)
		}
	}
	if chart := b.report().chart(); !strings.Contains(chart, "1.25, missed") || !strings.Contains(chart, "0.5, met") {
		t.Errorf("the chart lacks a verdict:\n%s", chart)
	}
}

func TestOnlyAControllersWritesAreCounted(t *testing.T) {
	const text = `# HELP requests Requests.
requests{code="201",resource="deployments",scope="resource",subresource="",verb="APPLY"} 1
requests{code="409",resource="services",scope="resource",subresource="",verb="POST"} 2
requests{code="200",resource="websites",scope="resource",subresource="status",verb="PATCH"} 4e+00
requests{code="200",resource="websites",scope="resource",subresource="",verb="PATCH"} 8
requests{code="200",resource="services",scope="resource",subresource="",verb="GET"} 16
requests_seconds{code="201",resource="services",scope="resource",subresource="",verb="POST"} 32
`
	if got, err := sum(text, "requests", controllerWrite); got != 7 || err != nil {
		t.Errorf("got %v, %v; want 7", got, err)
	}
	if _, err := sum(text, "renamed", nil); err == nil {
		t.Error("a missing metric was read as 0")
	}
}

func TestBadFlagsAreNamed(t *testing.T) {
	for args, want := range map[string]string{
		"-measures start,speed": `"speed" is none of websites`,
		"-runs 0":               "-runs",
		"-plugins 1":            "-plugins",
		"fleet":                 "-measures",
	} {
		if _, err := parseFlags(strings.Fields(args), io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %s", args, err, want)
		}
	}
}
