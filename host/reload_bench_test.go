package host_test

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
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
	e.must(controlplane.InstallCRDs(b.Context(), plane.RESTConfig(), example))
	e.write("website.wasm", string(wasm))
	e.write("plugin.yaml", strings.Replace(string(manifest), "name: website", "name: website\n  labels: {test: "+e.ns+"}", 1))
	h := e.start(plane.RESTConfig())
	h.idle()

	resident := regexp.MustCompile(`(?m)^process_resident_memory_bytes (.*)$`)
	var samples []float64
	for n := 1; b.Loop(); n++ {
		e.write("website.wasm", string(bytes.ReplaceAll(wasm, []byte(word), fmt.Appendf(nil, "V%0*d", len(word)-1, n))))
		e.apply(fmt.Sprintf("{apiVersion: example.davit.dev/v1, kind: Website, metadata: {name: a, namespace: %s}, spec: {image: 'nginx:%d'}}", e.ns, n))
		h.idle()
		if loads := h.Status().Plugins[0].Loads; loads != uint64(n+1) {
			b.Fatalf("%d loads after %d swaps", loads, n)
		}
		size, err := strconv.ParseFloat(resident.FindStringSubmatch(h.serve(http.MethodGet, "/metrics").Body.String())[1], 64)
		e.must(err)
		samples = append(samples, size/(1<<20))
	}
	for i, quarter := range slices.Collect(slices.Chunk(samples, (len(samples)+3)/4)) {
		slices.Sort(quarter)
		b.ReportMetric(quarter[len(quarter)/2], fmt.Sprintf("MiB-quarter-%d", i+1))
	}
}
