package host_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/davit-run/davit/host"
	"github.com/davit-run/davit/host/controlplane"
	"github.com/davit-run/davit/host/internal/load/document"
)

var (
	plane      *controlplane.ControlPlane
	api        rest.Interface
	namespaces atomic.Int32
)

func TestMain(m *testing.M) {
	if err := runTests(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runTests(m *testing.M) (err error) {
	ctx := context.Background()
	if plane, err = controlplane.Start(ctx, controlplane.Options{Progress: os.Stderr, StreamingEtcd: true, NoControllerManager: true}); err != nil {
		return err
	}
	defer plane.Stop()
	if err := controlplane.InstallCRDs(ctx, plane.RESTConfig(), "testdata"); err != nil {
		return err
	}
	api = discovery.NewDiscoveryClientForConfigOrDie(plane.RESTConfig()).RESTClient()
	home, err := os.MkdirTemp("", "davit-test-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(home)
	for _, name := range []string{"XDG_CACHE_HOME", "DOCKER_CONFIG"} { // keep off the user's own
		if err := os.Setenv(name, home); err != nil {
			return err
		}
	}
	m.Run()
	return nil
}

// env is a test's own namespace and plugin folder.
type env struct {
	testing.TB
	ns, dir string
}

func newEnv(tb testing.TB) env {
	e := env{tb, fmt.Sprintf("test-%d", namespaces.Add(1)), tb.TempDir()}
	e.apply("{apiVersion: v1, kind: Namespace, metadata: {name: " + e.ns + "}}")
	return e
}

func (e env) must(err error) {
	e.Helper()
	if err != nil {
		e.Fatal(err)
	}
}

func (e env) contains(text string, parts ...string) {
	e.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			e.Errorf("%q is missing from: %s", part, text)
		}
	}
}

// eventually waits until check returns nil.
func (e env) eventually(check func() error) {
	e.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			e.Fatal(err)
		}
	}
}

func unless(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

func (e env) write(name, content string) {
	e.Helper()
	path := filepath.Join(e.dir, name)
	e.must(os.MkdirAll(filepath.Dir(path), 0o700))
	e.must(os.WriteFile(path, []byte(content), 0o600))
}

func (e env) guest(version string) guest { return guest{namespace: e.ns, version: version} }

// manifest returns a Plugin that permits what a guest needs. more holds further lines of its spec.
func (e env) manifest(name, module string, more ...string) string {
	return fmt.Sprintf(`apiVersion: davit.dev/v1alpha1
kind: Plugin
metadata: {name: %s, labels: {test: %s}}
spec:
  module: {%s}
  permissions:
    - {apiGroups: [""], resources: [configmaps], verbs: [list, watch, patch], namespaces: [%[2]s]}
    - {apiGroups: [test.example.com], resources: [records], verbs: [create], namespaces: [%[2]s]}
  %[4]s
`, name, e.ns, module, strings.Join(more, "\n  "))
}

// install writes a plugin's module and manifest to a folder of its name.
func (e env) install(name string, g guest, more ...string) {
	e.write(name+"/m.wasm", g.wasm())
	e.write(name+"/plugin.yaml", e.manifest(name, "path: m.wasm", more...))
}

// tryApply is kubectl apply --server-side.
func (e env) tryApply(yaml string) error {
	docs, err := document.Parse("applied", []byte(yaml))
	e.must(err)
	for _, doc := range docs {
		body, err := doc.JSON()
		e.must(err)
		resource, _ := meta.UnsafeGuessKindToResource(schema.FromAPIVersionAndKind(doc.Text("apiVersion"), doc.Text("kind")))
		root, namespace := "/apis/", doc.Text("metadata", "namespace")
		if resource.Group == "" {
			root = "/api/"
		}
		err = api.Patch(types.ApplyPatchType).AbsPath(root+doc.Text("apiVersion")).NamespaceIfScoped(namespace, namespace != "").
			Resource(resource.Resource).Name(doc.Text("metadata", "name")).
			Param("fieldManager", "test").Param("force", "true").Param("fieldValidation", "Strict").Body([]byte(body)).Do(e.Context()).Error()
		if err != nil {
			return err
		}
	}
	return nil
}

func (e env) apply(yaml string) {
	e.Helper()
	e.must(e.tryApply(yaml))
}

// get returns an object, or the Status of the failure.
func (e env) get(path string) gjson.Result {
	body, _ := api.Get().AbsPath(path).DoRaw(e.Context())
	return gjson.ParseBytes(body)
}

func (e env) delete(path string) {
	e.Helper()
	e.must(api.Delete().AbsPath(path).Do(e.Context()).Error())
}

func (e env) mapPath(name string) string { return "/api/v1/namespaces/" + e.ns + "/configmaps/" + name }

func (e env) createMap(name string) {
	e.Helper()
	e.apply(fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, namespace: %s}}", name, e.ns))
}

// records returns the spec of every Record, as a list.
func (e env) records() gjson.Result {
	return e.get("/apis/test.example.com/v1/namespaces/" + e.ns + "/records").Get("items.#.spec")
}

// wantServedBy creates a ConfigMap, checks which version reconciles it, and returns the Record.
func (e env) wantServedBy(version string) (record gjson.Result) {
	e.Helper()
	name := fmt.Sprintf("probe-%d", namespaces.Add(1))
	e.createMap(name)
	e.eventually(func() error {
		record = e.records().Get(fmt.Sprintf("#(request.key.name==%q)", name))
		return unless(record.Exists(), "nothing reconciled %s", name)
	})
	if got := record.Get("version").Str; got != version {
		e.Fatalf("version %s reconciled %s, want %s", got, name, version)
	}
	return record
}

func (e env) proxy() *controlplane.Proxy {
	proxy, err := controlplane.NewProxy(plane.RESTConfig())
	e.must(err)
	e.Cleanup(proxy.Close)
	return proxy
}

// running is a host under test.
type running struct {
	*host.Host
	e    env
	log  *lockedText
	stop func()
}

type lockedText struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *lockedText) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *lockedText) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// start runs a host on the test's folder, with no election and no Plugin resources unless adjusted.
func (e env) start(cluster *rest.Config, adjust ...func(*host.Config)) running {
	e.Helper()
	config := host.DefaultConfig()
	config.PluginDir, config.PluginSelector, config.CacheDir, config.LeaseNamespace = e.dir, "test="+e.ns, e.TempDir(), e.ns
	config.AdminAddr, config.LeaderElect, config.PluginResources = "", false, false
	for _, f := range adjust {
		f(&config)
	}
	log := new(lockedText)
	h, err := host.New(config, host.WithRESTConfig(cluster), host.WithLogger(slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug}))))
	e.must(err)
	ctx, cancel := context.WithCancel(context.Background())
	result := make(chan error)
	go func() { result <- h.Run(ctx) }()
	stop := sync.OnceFunc(func() {
		cancel()
		if err := <-result; err != nil || e.Failed() {
			e.Errorf("Run returned %v. The log:\n%s", err, log)
		}
	})
	e.Cleanup(stop)
	return running{h, e, log, stop}
}

func withResources(c *host.Config) { c.PluginResources = true }
func withElection(c *host.Config)  { c.LeaderElect = true }

func (h running) idle() {
	h.e.Helper()
	ctx, cancel := context.WithTimeout(h.e.Context(), time.Minute)
	defer cancel()
	h.e.must(h.WaitIdle(ctx))
}

// await waits until a manifest of that name is in a state, with a message that holds the given text.
func (h running) await(name string, state host.PluginState, message string) (found host.PluginStatus) {
	h.e.Helper()
	h.e.eventually(func() error {
		plugins := h.Status().Plugins
		i := slices.IndexFunc(plugins, func(p host.PluginStatus) bool {
			return p.Name == name && p.State == state && strings.Contains(p.Message, message)
		})
		if i < 0 {
			return fmt.Errorf("want %q to be %s with %q, have %s", name, state, message, h.serve(http.MethodGet, "/status").Body)
		}
		found = plugins[i]
		return nil
	})
	return found
}

func (h running) awaitNoPlugins() {
	h.e.Helper()
	h.e.eventually(func() error { return unless(len(h.Status().Plugins) == 0, "plugins remain: %+v", h.Status().Plugins) })
}

func (h running) serve(method, path string) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	h.Handler().ServeHTTP(response, httptest.NewRequest(method, path, nil))
	return response
}
