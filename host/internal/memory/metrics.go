package memory

import "github.com/prometheus/client_golang/prometheus"

var (
	budgetMetric   = prometheus.NewDesc("davit_memory_budget_bytes", "The memory budget, or 0 if there is none.", nil, nil)
	capacityMetric = prometheus.NewDesc("davit_memory_capacity_bytes", "The part of the budget that plugins and stores can get.", nil, nil)
	bytesMetric    = prometheus.NewDesc("davit_memory_bytes", "Memory that counts against the budget.", []string{"plugin", "use"}, nil)
	waitingMetric  = prometheus.NewDesc("davit_memory_waiting", "Calls, loads and stores that wait for memory.", []string{"plugin"}, nil)
)

// Describe makes the Account a prometheus.Collector.
func (*Account) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range [...]*prometheus.Desc{budgetMetric, capacityMetric, bytesMetric, waitingMetric} {
		out <- desc
	}
}

// Collect computes every series from the present state, so a removed plugin leaves none behind.
func (a *Account) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value int64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	}
	u := a.Usage()
	gauge(budgetMetric, u.Budget)
	gauge(capacityMetric, u.Capacity)
	for name, p := range u.Plugins {
		gauge(waitingMetric, int64(p.Waiting), name)
		for use, n := range p.Bytes {
			gauge(bytesMetric, n, name, string(use))
		}
	}
}
