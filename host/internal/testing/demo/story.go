package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/davit-run/davit/host/controlplane"
)

const (
	website    = "/apis/example.davit.dev/v1/namespaces/default/websites/hello"
	deployment = "/apis/apps/v1/namespaces/default/deployments/hello"
	service    = "/api/v1/namespaces/default/services/hello"
	ready      = `status.conditions.#(type=="Ready")`
)

// story holds the steps of the demo. Each prints only what it has read back from the API server or the host.
type story struct {
	api                     rest.Interface
	host                    *hostProcess
	kubeconfig, dir, module string
}

func newStory(plane *controlplane.ControlPlane, host *hostProcess, dir, module string) (*story, error) {
	client, err := discovery.NewDiscoveryClientForConfig(plane.RESTConfig())
	if err != nil {
		return nil, err
	}
	return &story{client.RESTClient(), host, plane.Kubeconfig(), dir, module}, nil
}

func (s *story) load(ctx context.Context) error {
	_, err := await(ctx, "the plugin to run", s.host.status, func(status gjson.Result) bool {
		return status.Get("plugins.0.state").Str == "Running" && status.Get("leadership.role").Str == "leader"
	})
	return err
}

func (s *story) create(ctx context.Context) error {
	heading("Create the Website hello, with the image nginx:1.29 and 2 replicas")
	const object = `{"apiVersion":"example.davit.dev/v1","kind":"Website","metadata":{"name":"hello"},"spec":{"image":"nginx:1.29","replicas":2}}`
	err := s.api.Patch(types.ApplyPatchType).AbsPath(website).Param("fieldManager", "demo").Body([]byte(object)).Do(ctx).Error()
	if err != nil {
		return err
	}
	if err := errors.Join(s.showDeployment(ctx), s.showService(ctx, "80"), s.showWebsite(ctx, "False")); err != nil {
		return err
	}
	heading("This cluster has no nodes, so mark the Deployment's Pods available in their stead")
	if err := s.patch(ctx, deployment+"/status", `{"status":{"observedGeneration":1,"replicas":2,"updatedReplicas":2,"readyReplicas":2,"availableReplicas":2}}`); err != nil {
		return err
	}
	return s.showWebsite(ctx, "True")
}

func (s *story) drift(ctx context.Context) error {
	heading("Drift: scale the Deployment to 9 and delete the Service, and the plugin repairs both")
	if err := errors.Join(s.patch(ctx, deployment, `{"spec":{"replicas":9}}`), s.api.Delete().AbsPath(service).Do(ctx).Error()); err != nil {
		return err
	}
	return errors.Join(s.showDeployment(ctx), s.showService(ctx, "80"))
}

func (s *story) breakModule(ctx context.Context) error {
	heading("A module that cannot load: cut website.wasm short, delete the Service, and the old version repairs it")
	if err := os.Truncate(s.module, 100_000); err != nil {
		return err
	}
	_, err := await(ctx, "the host to refuse the module", s.host.status, func(status gjson.Result) bool {
		return status.Get("plugins.0.state").Str == "Failed"
	})
	if err == nil {
		err = s.api.Delete().AbsPath(service).Do(ctx).Error()
	}
	if err != nil {
		return err
	}
	return s.showService(ctx, "80")
}

func (s *story) swap(ctx context.Context) error {
	heading("Build the plugin again with port 8080 in place of 80, and ask davit diff what that would do")
	next, err := s.build(ctx, `"port": 80}`, `"port": 8080}`)
	if err != nil {
		return err
	}
	diff := exec.CommandContext(ctx, davit, "diff", filepath.Dir(next), "--kubeconfig", s.kubeconfig)
	diff.Stdout, diff.Stderr = os.Stdout, os.Stderr
	if err := diff.Run(); diff.ProcessState.ExitCode() != 1 {
		return errors.Join(errors.New("davit diff should have found a change"), err)
	}
	if err := s.showService(ctx, "80"); err != nil {
		return err
	}
	heading("A live swap: put that module in place while the host runs")
	if err := os.Rename(next, s.module); err != nil {
		return err
	}
	return errors.Join(s.showService(ctx, "8080"), s.load(ctx))
}

func (s *story) takeBack(ctx context.Context) error {
	heading("A version that loads and then panics is taken back; delete the Service, and the last good one repairs it")
	next, err := s.build(ctx, `"port": 80}`, `"port": func() int { panic("no port") }()}`)
	if err == nil {
		err = os.Rename(next, s.module)
	}
	if err != nil {
		return err
	}
	status, err := await(ctx, "the host to take the version back", s.host.status, func(status gjson.Result) bool {
		return status.Get("plugins.0.state").Str == "RolledBack"
	})
	if err != nil {
		return err
	}
	fmt.Println("   RolledBack:", status.Get("plugins.0.message").Str)
	return errors.Join(s.api.Delete().AbsPath(service).Do(ctx).Error(), s.showService(ctx, "8080"))
}

// build compiles the plugin with one edit, into a folder that also has its manifest, and returns the module's path.
func (s *story) build(ctx context.Context, before, after string) (string, error) {
	const file = "examples/website/main.go"
	code, err := os.ReadFile(file)
	if err != nil {
		return "", err
	} else if !bytes.Contains(code, []byte(before)) {
		return "", fmt.Errorf("%s no longer holds %s, which the demo edits in a copy", file, before)
	}
	dir, err := os.MkdirTemp(s.dir, "next-")
	if err != nil {
		return "", err
	}
	edited, overlay, built := filepath.Join(s.dir, "main.go"), filepath.Join(s.dir, "overlay.json"), filepath.Join(dir, filepath.Base(s.module))
	replacements, err := json.Marshal(map[string]map[string]string{"Replace": {file: edited}})
	if err := errors.Join(
		err, os.CopyFS(dir, os.DirFS("bin/plugins/website")), os.WriteFile(overlay, replacements, 0o600),
		os.WriteFile(edited, bytes.Replace(code, []byte(before), []byte(after), 1), 0o600),
	); err != nil {
		return "", err
	}
	build := exec.CommandContext(ctx, "go", "build", "-overlay", overlay, "-buildmode=c-shared", "-trimpath", "-o", built, "./examples/website")
	build.Env, build.Stderr = append(os.Environ(), "GOOS=wasip1", "GOARCH=wasm"), os.Stderr
	if err := build.Run(); err != nil {
		return "", fmt.Errorf("building the new version: %w", err)
	}
	return built, nil
}

func (s *story) inspect(ctx context.Context) error {
	return errors.Join(s.host.show(ctx, "why", "website/hello"), s.host.show(ctx, "status"))
}

func (s *story) showDeployment(ctx context.Context) error {
	return s.show(ctx, deployment, "spec.replicas", "2", "replicas", "spec.replicas", "image", "spec.template.spec.containers.0.image", "owner", "metadata.ownerReferences.0.kind")
}

func (s *story) showService(ctx context.Context, port string) error {
	return s.show(ctx, service, "spec.ports.0.port", port, "port", "spec.ports.0.port", "clusterIP", "spec.clusterIP", "owner", "metadata.ownerReferences.0.kind")
}

func (s *story) showWebsite(ctx context.Context, status string) error {
	return s.show(ctx, website, ready+".status", status, "Ready", ready+".status", "observedGeneration", "status.observedGeneration", "message", ready+".message")
}

// show waits until an object has a value in a field, and prints columns: pairs of a title and a field.
func (s *story) show(ctx context.Context, path, field, want string, columns ...string) error {
	get := func(ctx context.Context) gjson.Result {
		body, _ := s.api.Get().AbsPath(path).DoRaw(ctx) // it may not exist yet
		return gjson.ParseBytes(body)
	}
	object, err := await(ctx, fmt.Sprintf("%s to have %s = %s", path, field, want), get, func(object gjson.Result) bool {
		return object.Get(field).String() == want
	})
	if err != nil {
		return err
	}
	line := fmt.Sprintf("   %-17s", object.Get("kind").Str+"/"+object.Get("metadata.name").Str)
	for pair := range slices.Chunk(columns, 2) {
		line += "  " + pair[0] + "=" + object.Get(pair[1]).Raw
	}
	fmt.Println(line)
	return nil
}

func (s *story) patch(ctx context.Context, path, patch string) error {
	return s.api.Patch(types.MergePatchType).AbsPath(path).Body([]byte(patch)).Do(ctx).Error()
}

func await(ctx context.Context, what string, get func(context.Context) gjson.Result, done func(gjson.Result) bool) (last gjson.Result, err error) {
	err = wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, 2*time.Minute, true, func(ctx context.Context) (bool, error) {
		last = get(ctx)
		return done(last), nil
	})
	if err != nil {
		return last, fmt.Errorf("waiting for %s: %w; the last answer was %s", what, err, last.Raw)
	}
	return last, nil
}
