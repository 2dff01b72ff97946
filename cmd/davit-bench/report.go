package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"github.com/prometheus/procfs"
)

// facts describe where and on what a benchmark ran.
type facts struct {
	Date              string `json:"date"`
	CPU               string `json:"cpu"`
	Cores             int    `json:"cores"`
	MemoryBytes       uint64 `json:"memoryBytes"`
	Go                string `json:"go"`
	ControllerRuntime string `json:"controllerRuntime"`
	Kubernetes        string `json:"kubernetes"`
	PodBytes          int    `json:"podBytes,omitempty"`
}

func machineFacts(ctx context.Context) (f facts, err error) {
	f = facts{Date: time.Now().Format(time.DateOnly), CPU: runtime.GOARCH, Cores: runtime.NumCPU(), Go: runtime.Version()}
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return f, err
	}
	if cpus, err := proc.CPUInfo(); err == nil && len(cpus) > 0 && cpus[0].ModelName != "" {
		f.CPU = cpus[0].ModelName
	}
	if memory, err := proc.Meminfo(); err == nil && memory.MemTotalBytes != nil {
		f.MemoryBytes = *memory.MemTotalBytes
	}
	f.ControllerRuntime, err = goTool(ctx, nil, "list", "-m", "-f", "{{.Version}}", "sigs.k8s.io/controller-runtime")
	return f, err
}

type unit string

const (
	seconds unit = "seconds"
	bytes   unit = "bytes"
	count   unit = "count"
)

// row is one result. Ratio is Davit's median over the baseline's, and Target the most that it should be.
type row struct {
	ID     string           `json:"id"`
	Title  string           `json:"title"`
	Unit   unit             `json:"unit"`
	Target float64          `json:"target,omitempty"`
	Ratio  float64          `json:"ratio,omitempty"`
	Sides  map[side]summary `json:"sides"`
}

func (r row) met() bool { return r.Ratio <= r.Target }

type summary struct {
	Median  float64   `json:"median"`
	Min     float64   `json:"min"`
	Max     float64   `json:"max"`
	Samples []float64 `json:"samples"`
}

// quantile interpolates between the two nearest values.
func quantile(values []float64, q float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	below, fraction := math.Modf(q * float64(len(sorted)-1))
	low, high := sorted[int(below)], sorted[min(int(below)+1, len(sorted)-1)]
	return low + (high-low)*fraction
}

// rows lists every result that a full run gives.
func (s settings) rows() []row {
	f := fmt.Sprintf
	pods, fleet := f("%s Pods", thousands(float64(s.Pods))), f("%d controllers", s.Plugins)
	few, small := f("%s Pods", thousands(float64(s.fewPods()))), f("%d controllers", s.fewPlugins())
	define := func(id string, u unit, target float64, title string) row {
		return row{ID: id, Title: title, Unit: u, Target: target}
	}
	return append([]row{
		define("start.memory", bytes, 0.5, "Peak memory, one controller, "+pods),
		define("fleet.memory", bytes, 0.125, "Peak memory, "+fleet+", busy"),
		define("idle.memory", bytes, 0.04, "Memory, "+fleet+", idle"),
		define("websites.time", seconds, 1, f("%s new Websites converge", thousands(float64(s.Websites)))),
		define("websites.reconciles", count, 0.6, "Reconciles for those Websites"),
		define("websites.writes", count, 1, "API writes for those Websites"),
		define("edit.p50", seconds, 1.25, "Edit to write, p50"),
		define("edit.p99", seconds, 1.25, "Edit to write, p99"),
		define("admit.p50", seconds, 1.25, "Create through two webhooks, p50"),
		define("admit.p99", seconds, 1.25, "Create through two webhooks, p99"),
		define("start.time", seconds, 2, "Cold start to "+pods+" reconciled"),
		define("failover.time", seconds, 0.25, "SIGTERM to the standby's first reconcile"),
		define("upgrade.pause", seconds, 0.05, "Pause during an upgrade"),

		define("start.cpu", seconds, 0, "CPU, cold start of one controller"),
		define("fleet.cpu", seconds, 0, "CPU, cold start of "+fleet),
		define("idle.cpu", seconds, 0, f("CPU, %s idle for %.0f s", fleet, s.Idle.Seconds())),
		define("websites.cpu", seconds, 0, "CPU, new Websites"),
		define("websites.serverCPU", seconds, 0, "CPU of the API server, new Websites"),
		define("edit.cpu", seconds, 0, f("CPU, %d edits", s.Edits)),
		define("admit.cpu", seconds, 0, f("CPU, %d creates through two webhooks", s.Edits)),
		define("failover.cpu", seconds, 0, "CPU of the standby, failover"),
		define("upgrade.cpu", seconds, 0, "CPU, upgrade"),
		define("upgrade.time", seconds, 0, "Upgrade to the new version's first reconcile"),
		define("upgrade.floor", seconds, 0, "Longest gap between writes, without an upgrade"),
		define("fleet.time", seconds, 0, "Cold start of "+fleet),
		define("freed.memory", bytes, 0, "Memory, "+fleet+", idle, baseline told to free all it can"),

		define("fewPods.time", seconds, 0, "Cold start, "+few),
		define("fewPods.cpu", seconds, 0, "CPU, cold start, "+few),
		define("fewPods.memory", bytes, 0, "Peak memory, "+few),
		define("fewPlugins.time", seconds, 0, "Cold start of "+small),
		define("fewPlugins.cpu", seconds, 0, "CPU, cold start of "+small),
		define("fewPlugins.memory", bytes, 0, "Peak memory, "+small),
		define("wake.time", seconds, 0, "Edit to write, plugin unloaded"),
		define("wake.cpu", seconds, 0, "CPU, plugin unloaded"),
		define("awake.time", seconds, 0, "Edit to write, plugin in memory"),
		define("awake.cpu", seconds, 0, "CPU, plugin in memory"),
	}, s.operatorRows()...)
}

// report is the content of results.json.
type report struct {
	Facts    facts    `json:"facts"`
	Settings settings `json:"settings"`
	Rows     []row    `json:"rows"`
}

// report sums up the samples so far.
func (b *bench) report() report {
	b.mu.Lock()
	defer b.mu.Unlock()
	r := report{Facts: b.facts, Settings: b.settings}
	for _, row := range b.rows() {
		row.Sides = map[side]summary{}
		for s, values := range b.samples[row.ID] {
			row.Sides[s] = summary{quantile(values, 0.5), slices.Min(values), slices.Max(values), slices.Clone(values)}
		}
		if base := row.Sides[baseline].Median; base > 0 {
			row.Ratio = row.Sides[davit].Median / base
		}
		if len(row.Sides) > 0 {
			r.Rows = append(r.Rows, row)
		}
	}
	return r
}

func (r report) find(id string) row {
	if i := slices.IndexFunc(r.Rows, func(r row) bool { return r.ID == id }); i >= 0 {
		return r.Rows[i]
	}
	return row{}
}

// targets returns the rows that have a target, and both sides to judge it by.
func (r report) targets() []row {
	return slices.DeleteFunc(slices.Clone(r.Rows), func(r row) bool { return r.Target == 0 || r.Ratio == 0 })
}

func (r report) save(dir string) error {
	text, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	write := func(name, content string) error {
		return os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644)
	}
	return errors.Join(write("results.json", string(text)+"\n"), write("results.md", r.markdown()), write("chart.svg", r.chart()))
}
