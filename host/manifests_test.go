package host_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tidwall/gjson"
	"k8s.io/client-go/rest"

	"github.com/davit-run/davit/host"
)

func (e env) manifests(opts host.ManifestOptions) string {
	e.Helper()
	yaml, _, err := host.Manifests(e.Context(), opts)
	e.must(err)
	return yaml
}

// as returns credentials that hold a service account's token and nothing more.
func (e env) as(namespace, account string) *rest.Config {
	e.Helper()
	body, err := api.Post().AbsPath("/api/v1/namespaces", namespace, "serviceaccounts", account, "token").Body([]byte(`{"spec":{}}`)).DoRaw(e.Context())
	e.must(err)
	config := rest.AnonymousClientConfig(plane.RESTConfig())
	config.BearerToken = gjson.GetBytes(body, "status.token").Str
	return config
}

func TestThePrintedDeploymentMeetsTheRestrictedStandard(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	e.apply(e.manifests(host.ManifestOptions{}))
	spec := e.get("/apis/apps/v1/namespaces/davit-system/deployments/davit").Get("spec")
	admit := func(podSpec string) error {
		pod := `{"metadata":{"name":"davit"},"spec":` + podSpec + `}`
		return api.Post().AbsPath("/api/v1/namespaces/davit-system/pods").Param("dryRun", "All").Body([]byte(pod)).Do(t.Context()).Error()
	}
	podSpec := spec.Get("template.spec").Raw
	e.eventually(func() error { // until admission has seen the namespace's label
		err := admit(strings.Replace(podSpec, `"runAsNonRoot":true`, `"runAsNonRoot":false`, 1))
		return unless(strings.Contains(fmt.Sprint(err), `violates PodSecurity "restricted`), "a worse Pod gives %v", err)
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
			own := e.ns + ".example.com/own"
			g := e.guest("v1")
			g.call = fmt.Sprintf(`{"patch":{"key":{"apiVersion":"v1","kind":"ConfigMap","namespace":%q,"name":"held"},"body":{"metadata":{"finalizers":[%q]}}}}`, e.ns, own)
			spec := []string{"finalizers: [" + own + "]", "configFrom: [{secretRef: {namespace: " + e.ns + ", name: token}}]"}
			if account != "" {
				spec = append(spec, "serviceAccount: {namespace: "+e.ns+", name: "+account+"}")
			}
			image := e.push(server, g, spec...)
			plugin := e.manifests(host.ManifestOptions{Plugin: image, Name: "shard", Namespace: e.ns, PullSecrets: []string{"pull"}})
			e.contains(plugin, image+"@sha256:")
			locked.Store(true)

			e.createMap("held")
			e.applySecret("token", "stringData: {token: t}")
			e.apply(e.manifests(host.ManifestOptions{Name: "shard", Namespace: e.ns, PluginSelector: "test=" + e.ns}))
			e.apply(plugin)
			h := e.start(e.as(e.ns, "shard"), withResources, withElection, func(c *host.Config) { c.LeaseName = "shard" })
			h.await(e.ns, host.PluginFailed, `secrets "pull" not found`)

			login := base64.StdEncoding.EncodeToString([]byte("puller:hunter2"))
			e.applySecret("pull", fmt.Sprintf(`type: kubernetes.io/dockerconfigjson, stringData: {.dockerconfigjson: '{"auths":{%q:{"auth":%q}}}'}`, server.URL, login))
			e.awaitResource("Running", "CurrentVersion")
			e.wantServedBy("v1")
			e.contains(e.get(e.mapPath("held")).Raw, own)

			e.delete(pluginsPath + e.ns)
			e.eventually(func() error {
				removed := h.Status().Removed
				return unless(len(removed) == 1 && removed[0].Count == 1 && removed[0].Error == "", "the report is %+v", removed)
			})
			h.stop()
			if holder := e.get("/apis/coordination.k8s.io/v1/namespaces/" + e.ns + "/leases/shard").Get("spec.holderIdentity").Str; holder != "" {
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
