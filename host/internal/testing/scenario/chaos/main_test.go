//go:build unix

// Package chaos tests real davit processes under signals, broken networks and API server outages. It
// is a package of its own because it restarts the API server, so its tests run one at a time.
package chaos

import (
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"

	"github.com/davit-run/davit/host/controlplane"
	"github.com/davit-run/davit/host/internal/testing/hosttest"
	"github.com/davit-run/davit/host/internal/testing/wasmtest"
)

const (
	repository = "../../../../.."
	// shortLease makes faults quick. With endlessLease, only a release lets another host lead.
	shortLease   = 2 * time.Second
	endlessLease = time.Hour
)

// The first fleet sets these for all tests.
var (
	prepared sync.Once
	plane    *controlplane.ControlPlane
	typed    *kubernetes.Clientset
	untyped  *dynamic.DynamicClient
	// workDir holds the davit program, and under examples/ the website and roster plugins.
	workDir string
)

func TestMain(m *testing.M) {
	hosttest.Main(m)
	_ = os.RemoveAll(workDir) // it is in the system's temporary folder
}

func prepare(e *hosttest.Env) {
	t := e.T
	plane = e.Cluster
	typed, untyped = kubernetes.NewForConfigOrDie(plane.RESTConfig()), dynamic.NewForConfigOrDie(plane.RESTConfig())
	hosttest.Must(t, controlplane.InstallCRDs(t.Context(), plane.RESTConfig(), filepath.Join(repository, "examples/website/crds")))
	var err error
	workDir, err = os.MkdirTemp("", "davit-chaos-")
	hosttest.Must(t, err)
	for _, name := range []string{"website", "roster"} {
		source, dir := filepath.Join(repository, "examples", name), filepath.Join(workDir, "examples", name)
		hosttest.Must(t, os.CopyFS(dir, os.DirFS(source)))
		hosttest.Must(t, os.WriteFile(filepath.Join(dir, name+".wasm"), wasmtest.Build(t, source), 0o600))
	}
	out, err := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-o", workDir, repository+"/cmd/davit").CombinedOutput()
	hosttest.Must(t, hosttest.Expect(err == nil, "building davit: %v\n%s", err, out))
}
