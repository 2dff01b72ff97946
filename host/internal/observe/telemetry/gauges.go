package telemetry

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/davit-run/davit/host/internal/observe/status"
)

// Gauges is the state that is read at a scrape, so that nothing has to be deleted when it goes.
type Gauges struct {
	Plugins map[string]status.Running
	Stores  []status.Store
}

var (
	queueKeys    = prometheus.NewDesc("davit_queue_keys", "Keys that are queued, running or delayed.", []string{"plugin", "controller", "state"}, nil)
	failingKeys  = prometheus.NewDesc("davit_failing_keys", "Keys whose last reconcile failed.", []string{"plugin", "controller"}, nil)
	degraded     = prometheus.NewDesc("davit_plugin_degraded", "1 if at least half of the plugin's keys fail.", []string{"plugin"}, nil)
	stores       = prometheus.NewDesc("davit_stores", "Stores, by state.", []string{"api_version", "resource", "state"}, nil)
	storeObjects = prometheus.NewDesc("davit_store_objects", "Objects in stores.", []string{"api_version", "resource"}, nil)
	storeBytes   = prometheus.NewDesc("davit_store_bytes", "Bytes that the objects in stores occupy.", []string{"api_version", "resource"}, nil)
)

type gaugeCollector func() Gauges

func (gaugeCollector) Describe(ch chan<- *prometheus.Desc) {
	for _, d := range [...]*prometheus.Desc{queueKeys, failingKeys, degraded, stores, storeObjects, storeBytes} {
		ch <- d
	}
}

func (read gaugeCollector) Collect(ch chan<- prometheus.Metric) {
	gauge := func(d *prometheus.Desc, value int, labels ...string) {
		if m, err := prometheus.NewConstMetric(d, prometheus.GaugeValue, float64(value), labels...); err == nil {
			ch <- m
		}
	}
	g := read()
	for name, p := range g.Plugins {
		gauge(degraded, min(len(p.Degraded), 1), name)
		for _, c := range p.Controllers {
			gauge(failingKeys, c.Failing, name, c.Name)
			gauge(queueKeys, c.Queued, name, c.Name, "queued")
			gauge(queueKeys, c.Running, name, c.Name, "running")
			gauge(queueKeys, c.Delayed, name, c.Name, "delayed")
		}
	}
	counts, sizes := map[[3]string]int{}, map[[2]string][2]int{}
	for _, s := range g.Stores {
		counts[[3]string{s.APIVersion, s.Resource, string(s.State)}]++
		id := [2]string{s.APIVersion, s.Resource}
		sizes[id] = [2]int{sizes[id][0] + s.Objects, sizes[id][1] + s.Bytes}
	}
	for labels, n := range counts {
		gauge(stores, n, labels[:]...)
	}
	for labels, size := range sizes {
		gauge(storeObjects, size[0], labels[:]...)
		gauge(storeBytes, size[1], labels[:]...)
	}
}
