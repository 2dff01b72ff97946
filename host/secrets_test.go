package host_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/davit-run/davit/host"
)

func (e env) applySecret(name, rest string) {
	e.Helper()
	e.apply(fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: %s, namespace: %s}, %s}", name, e.ns, rest))
}

func TestConfigFollowsItsSecretsAndShowsNoValue(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	g := e.guest("1")
	g.call = `{"log":{"message":"the token is first-hunter2"}}`
	e.install("app", g, "config: {token: placeholder, big: 9007199254740993}", "configFrom: [{secretRef: {namespace: "+e.ns+", name: token}}]")
	h := e.start(plane.RESTConfig())
	h.await("app", host.PluginWaiting, "spec.configFrom[0]: Secret "+e.ns+"/token: it does not exist")
	wantToken := func(token string, loads uint64) {
		t.Helper()
		e.eventually(func() error {
			return unless(h.Status().Plugins[0].Loads == loads, "want %d loads: %+v", loads, h.Status().Plugins)
		})
		if got := e.wantServedBy("1").Get("init.config").Raw; got != `{"big":9007199254740993,"token":"`+token+`"}` {
			t.Errorf("the config is %s", got)
		}
	}
	e.applySecret("token", "stringData: {token: first-hunter2}")
	wantToken("first-hunter2", 1)

	e.applySecret("token", "data: {token: /w==}")
	h.await("app", host.PluginWaiting, "the value of token is not UTF-8")
	e.delete("/api/v1/namespaces/" + e.ns + "/secrets/token")
	h.await("app", host.PluginWaiting, "it does not exist")
	wantToken("first-hunter2", 1)

	shown := h.log.String() + h.serve(http.MethodGet, "/status").Body.String() + h.serve(http.MethodGet, "/status/reconciles").Body.String()
	if !strings.Contains(shown, "the token is") || strings.Contains(shown, "hunter2") {
		t.Errorf("the plugin's log line is missing, or a value shows:\n%s", shown)
	}
	e.applySecret("token", "stringData: {token: second}")
	wantToken("second", 2)
}
