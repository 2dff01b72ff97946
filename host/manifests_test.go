package host_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/discovery"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host"
	"github.com/davit-run/davit/host/internal/testing/hosttest"
)

func (e env) manifests(opts host.ManifestOptions) string {
	e.T.Helper()
	yaml, _, err := host.Manifests(e.T.Context(), opts)
	e.must(err)
	return yaml
}

func TestThePrintedDeploymentMeetsTheRestrictedStandard(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	e.ApplyAll(e.manifests(host.ManifestOptions{}))
	spec := e.Get(abi.Key{APIVersion: "apps/v1", Kind: "Deployment", Namespace: "davit-system", Name: "davit"}).Get("spec")
	api := discovery.NewDiscoveryClientForConfigOrDie(e.Cluster.RESTConfig()).RESTClient()
	admit := func(podSpec string) error {
		pod := `{"metadata":{"name":"davit"},"spec":` + podSpec + `}`
		return api.Post().AbsPath("/api/v1/namespaces/davit-system/pods").Param("dryRun", "All").Body([]byte(pod)).Do(t.Context()).Error()
	}
	podSpec := spec.Get("template.spec").Raw
	hosttest.Await(e.T, func() error { // until admission has seen the namespace's label
		err := admit(strings.Replace(podSpec, `"runAsNonRoot":true`, `"runAsNonRoot":false`, 1))
		return hosttest.Expect(strings.Contains(fmt.Sprint(err), `violates PodSecurity "restricted`), "a worse Pod gives %v", err)
	})
	if err := admit(podSpec); err != nil || spec.Get("replicas").Int() != 2 {
		t.Errorf("%d replicas; admission says %v", spec.Get("replicas").Int(), err)
	}
	flags := map[string]string{}
	for _, arg := range spec.Get("template.spec.containers.0.args").Array()[1:] {
		name, value, _ := strings.Cut(strings.TrimPrefix(arg.Str, "--"), "=")
		flags[name] = value
	}
	if _, err := host.LoadConfig("", flags); err != nil {
		t.Errorf("the container's arguments: %v", err)
	}
}

func TestThePrintedRBACIsAllThatAHostNeeds(t *testing.T) {
	t.Parallel()
	for _, account := range []string{"", "own"} {
		t.Run("serviceAccount="+account, func(t *testing.T) {
			t.Parallel()
			e := newEnv(t)
			e.installPluginCRD()
			var locked atomic.Bool
			open := newRegistry()
			server := e.serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if user, password, _ := r.BasicAuth(); locked.Load() && user+":"+password != "puller:hunter2" {
					w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
					w.WriteHeader(http.StatusUnauthorized)
					return
				}
				open.ServeHTTP(w, r)
			}))
			own := e.NS + ".example.com/own"
			g := e.guest("v1")
			g.call = fmt.Sprintf(`{"patch":{"key":{"apiVersion":"v1","kind":"ConfigMap","namespace":%q,"name":"held"},"body":{"metadata":{"finalizers":[%q]}}}}`, e.NS, own)
			spec := []string{"finalizers: [" + own + "]", "configFrom: [{secretRef: {namespace: " + e.NS + ", name: token}}]"}
			if account != "" {
				spec = append(spec, "serviceAccount: {namespace: "+e.NS+", name: "+account+"}")
			}
			image := e.push(server, g, spec...)
			plugin := e.manifests(host.ManifestOptions{Plugin: image, Name: "shard", Namespace: e.NS, PullSecrets: []string{"pull"}})
			e.contains(plugin, image+"@sha256:")
			locked.Store(true)

			e.Apply(e.ConfigMap("held"), "")
			e.applySecret("token", "stringData: {token: t}")
			e.ApplyAll(e.manifests(host.ManifestOptions{Name: "shard", Namespace: e.NS, PluginSelector: "test=" + e.NS}))
			e.ApplyAll(plugin)
			h := e.start(e.Account("shard"), withResources, withElection, func(c *host.Config) { c.LeaseName = "shard" })
			await(h, e.NS, host.PluginFailed, `secrets "pull" not found`)

			login := base64.StdEncoding.EncodeToString([]byte("puller:hunter2"))
			e.applySecret("pull", fmt.Sprintf(`type: kubernetes.io/dockerconfigjson, stringData: {.dockerconfigjson: '{"auths":{%q:{"auth":%q}}}'}`, server.URL, login))
			e.awaitResource("Running", "CurrentVersion")
			e.wantServedBy("v1")
			e.contains(e.Get(e.ConfigMap("held")).Raw, own)

			e.Delete(e.resource())
			hosttest.Await(e.T, func() error {
				removed := h.Status().Removed
				return hosttest.Expect(len(removed) == 1 && removed[0].Count == 1 && removed[0].Error == "", "the report is %+v", removed)
			})
			h.Stop()
			if holder := e.Get(e.Key("coordination.k8s.io/v1", "Lease", "shard")).Get("spec.holderIdentity").Str; holder != "" {
				t.Errorf("the lease is still held by %s", holder)
			}
		})
	}
}

func TestAPluginsCRDsTravelWithItsFolderAndItsImage(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	crd, err := os.ReadFile("testdata/record.yaml")
	e.must(err)
	e.install("app", e.guest("v1"))
	e.write("app/crds/record.yaml", string(crd))
	pinned, err := host.Push(t.Context(), e.dir, e.serve(newRegistry()).Listener.Addr().String()+"/app:v1")
	e.must(err)

	fromImage := e.manifests(host.ManifestOptions{Plugin: pinned})
	e.contains(fromImage, "kind: CustomResourceDefinition", "kind: RoleBinding", "kind: Plugin")
	if fromFolder := e.manifests(host.ManifestOptions{Plugin: e.dir, Image: pinned}); fromFolder != fromImage {
		t.Errorf("from the folder:\n%s\nfrom the image:\n%s", fromFolder, fromImage)
	}
	yaml, notes, err := host.Manifests(t.Context(), host.ManifestOptions{Plugin: e.dir})
	if err != nil || !strings.HasPrefix(fromImage, yaml) || strings.Contains(yaml, "kind: Plugin") || len(notes) != 1 {
		t.Errorf("with no image: %v, %v\n%s", err, notes, yaml)
	}
	e.write("app/m.wasm", "not a module")
	_, err = host.Push(t.Context(), e.dir, "localhost:1/never:pushed")
	e.contains(fmt.Sprint(err), "spec.module.path")
}
