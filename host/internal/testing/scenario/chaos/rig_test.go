//go:build unix

// Package chaos tests real davit processes under signals, broken networks and API server outages. It
// has a control plane of its own because it restarts the API server, so its tests run one at a time.
package chaos

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"

	"github.com/davit-run/davit/host/controlplane"
)

const (
	repository = "../../../../.."
	// shortLease makes faults quick. With endlessLease, only a release lets another host lead.
	shortLease   = 2 * time.Second
	endlessLease = time.Hour
	patience     = 2 * time.Minute
)

var (
	plane   *controlplane.ControlPlane
	typed   *kubernetes.Clientset
	untyped *dynamic.DynamicClient
	// workDir holds the davit program, its cache, and under examples/ the website and roster plugins.
	workDir string
)

func TestMain(m *testing.M) {
	if err := runTests(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runTests(m *testing.M) (err error) {
	ctx := context.Background()
	if workDir, err = os.MkdirTemp("", "davit-chaos-"); err != nil {
		return err
	}
	defer os.RemoveAll(workDir)
	if err := build(ctx); err != nil {
		return err
	}
	if plane, err = controlplane.Start(ctx, controlplane.Options{StreamingEtcd: true}); err != nil {
		return err
	}
	defer plane.Stop()
	typed, untyped = kubernetes.NewForConfigOrDie(plane.RESTConfig()), dynamic.NewForConfigOrDie(plane.RESTConfig())
	if err := controlplane.InstallCRDs(ctx, plane.RESTConfig(), filepath.Join(repository, "examples/website/crds")); err != nil {
		return err
	}
	m.Run()
	return nil
}

func build(ctx context.Context) error {
	run := func(env []string, args ...string) error {
		cmd := exec.CommandContext(ctx, "go", append([]string{"build", "-buildvcs=false"}, args...)...)
		cmd.Dir, cmd.Env, cmd.Stderr = repository, append(os.Environ(), env...), os.Stderr
		return cmd.Run()
	}
	for _, name := range []string{"website", "roster"} {
		dir := filepath.Join(workDir, "examples", name)
		if err := run([]string{"GOOS=wasip1", "GOARCH=wasm"}, "-buildmode=c-shared", "-trimpath", "-ldflags=-s -w", "-o", filepath.Join(dir, name+".wasm"), "./examples/"+name); err != nil {
			return err
		}
		manifest, err := os.ReadFile(filepath.Join(repository, "examples", name, "plugin.yaml"))
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, "plugin.yaml"), manifest, 0o600); err != nil {
			return err
		}
	}
	return run(nil, "-o", filepath.Join(workDir, "davit"), "./cmd/davit")
}

// eventually waits until check returns nil, and fails with its last error.
func eventually(t *testing.T, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(20 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("after %v: %v", patience, err)
		}
	}
}

func expect(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
