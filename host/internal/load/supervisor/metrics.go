package supervisor

import "github.com/prometheus/client_golang/prometheus"

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

var (
	stateMetric     = describe("davit_plugin_state", "1 for the state that a plugin is in.", "plugin", "state")
	loadsMetric     = describe("davit_plugin_loads_total", "Attempts to load a version of a plugin.", "plugin", "result")
	rejectedMetric  = describe("davit_rejected_manifests", "Manifests that have no valid name, or one that another manifest has.")
	leftoverMetric  = describe("davit_leftover_objects", "Objects that still carry a finalizer of a removed plugin.")
	timeMetric      = describe("davit_guest_seconds_total", "Time that the running version has spent in guest code.", "plugin")
	memoryMetric    = describe("davit_guest_memory_bytes", "Linear memory of a plugin's instances.", "plugin")
	instancesMetric = describe("davit_guest_instances", "Instances of a plugin's module.", "plugin")
	residentMetric  = describe("davit_guest_loaded", "1 while a plugin's compiled code is in memory, 0 while it is unloaded as idle.", "plugin")
	wakesMetric     = describe("davit_guest_wakes_total", "Times that the running version was loaded again after being idle.", "plugin")
)

// Describe makes the Supervisor a prometheus.Collector.
func (*Supervisor) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{
		stateMetric, loadsMetric, rejectedMetric, leftoverMetric, timeMetric, memoryMetric, instancesMetric, residentMetric, wakesMetric,
	} {
		out <- desc
	}
}

// Collect computes every series from the present state, so a removed plugin leaves none behind.
func (s *Supervisor) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	counter := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, value, labels...)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	leftovers := 0
	for name, p := range s.plugins {
		if p.removal != nil {
			leftovers += p.removal.Count
		}
		if p.removed {
			continue
		}
		gauge(stateMetric, 1, name, string(p.status().State))
		counter(loadsMetric, float64(p.loads), name, "success")
		counter(loadsMetric, float64(p.failures), name, "error")
		if p.running == nil || p.running.module == nil {
			continue
		}
		stats, resident := p.running.module.Stats(), 0.0
		if stats.Loaded {
			resident = 1
		}
		counter(timeMetric, stats.GuestTime.Seconds(), name)
		gauge(memoryMetric, float64(stats.MemoryBytes), name)
		gauge(instancesMetric, float64(stats.Instances), name)
		gauge(residentMetric, resident, name)
		counter(wakesMetric, float64(stats.Wakes), name)
	}
	gauge(rejectedMetric, float64(len(s.rejected)))
	gauge(leftoverMetric, float64(leftovers))
}
