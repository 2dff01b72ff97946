package host_test

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/davit-run/davit/host/controlplane"
	"github.com/davit-run/davit/host/internal/testing/wasmtest"
)

// BenchmarkReload swaps in a different build of the website example while its Website is edited, and
// reports the median resident memory of each quarter of the run. Use -benchtime=100x.
func BenchmarkReload(b *testing.B) {
	const example, word = "../examples/website", "ApplyFailed"
	e := newEnv(b)
	wasm := wasmtest.Build(b, example)
	manifest, err := os.ReadFile(example + "/plugin.yaml")
	e.must(err)
	e.must(controlplane.InstallCRDs(b.Context(), e.Cluster.RESTConfig(), example))
	e.write("website.wasm", string(wasm))
	e.write("plugin.yaml", strings.Replace(string(manifest), "name: website", "name: website\n  labels: {test: "+e.NS+"}", 1))
	h := e.start(e.Cluster.RESTConfig())
	h.Idle()

	var samples []float64
	for n := 1; b.Loop(); n++ {
		e.write("website.wasm", string(bytes.ReplaceAll(wasm, []byte(word), fmt.Appendf(nil, "V%0*d", len(word)-1, n))))
		e.ApplyAll(fmt.Sprintf("{apiVersion: example.davit.dev/v1, kind: Website, metadata: {name: a, namespace: %s}, spec: {image: 'nginx:%d'}}", e.NS, n))
		h.Idle()
		if loads := h.Status().Plugins[0].Loads; loads != uint64(n+1) {
			b.Fatalf("%d loads after %d swaps", loads, n)
		}
		samples = append(samples, h.Metric("process_resident_memory_bytes")/(1<<20))
	}
	for i, quarter := range slices.Collect(slices.Chunk(samples, (len(samples)+3)/4)) {
		slices.Sort(quarter)
		b.ReportMetric(quarter[len(quarter)/2], fmt.Sprintf("MiB-quarter-%d", i+1))
	}
}
