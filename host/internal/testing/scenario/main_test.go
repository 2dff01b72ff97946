package scenario

import (
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host"
	"github.com/davit-run/davit/host/internal/testing/hosttest"
)

func TestMain(m *testing.M) { hosttest.Main(m) }

// job is a key that names no object, for a reconcile that a test steers.
var job = abi.Key{Name: "job"}

// fresh starts a parallel test with a namespace and a host.
func fresh(t *testing.T, change ...func(*host.Config)) (*hosttest.Env, *hosttest.Host) {
	t.Helper()
	t.Parallel()
	e := hosttest.New(t)
	return e, e.Start(change...)
}

// bothLists runs a test with streaming lists and with plain ones.
func bothLists(t *testing.T, test func(*testing.T, *hosttest.Env, *hosttest.Host)) {
	t.Parallel()
	for name, streaming := range map[string]bool{"streaming": true, "plain": false} {
		t.Run(name, func(t *testing.T) {
			e, h := fresh(t, func(c *host.Config) { c.StreamingLists = streaming })
			test(t, e, h)
		})
	}
}

// configMaps returns a watch on ConfigMaps.
func configMaps(w abi.Watch) abi.Watch {
	w.APIVersion, w.Kind = "v1", "ConfigMap"
	return w
}

func wakes(mode abi.WakeMode) abi.Wake { return abi.Wake{Mode: mode} }

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func contains(t testing.TB, what, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%s lacks %q: %s", what, part, text)
		}
	}
}

// succeeds fails the test if a call did.
func succeeds(t testing.TB, r hosttest.Reply) hosttest.Reply {
	t.Helper()
	if r.Error != nil {
		t.Errorf("the call failed: %s: %s", r.Error.Code, r.Error.Message)
	}
	return r
}

// fails checks a call's error code, and parts of its message.
func fails(t testing.TB, r hosttest.Reply, code abi.Code, parts ...string) {
	t.Helper()
	if r.Code() != code {
		t.Errorf("want the error %s, got %.400s", code, r.Text)
		return
	}
	contains(t, "the error", r.Error.Message, parts...)
}

// shows tests that a request's object has a value at a gjson path.
func shows(path, value string) func(abi.Request) bool {
	return func(r abi.Request) bool { return gjson.GetBytes(r.Object, path).String() == value }
}

func hasEnd(r abi.Request) bool { return r.End != nil }

// woken returns the sorted names of the keys that were reconciled, once for each time, and forgets them.
func woken(p *hosttest.Puppet, held ...string) string {
	p.Host.Env.T.Helper()
	p.Host.Idle(held...)
	var names []string
	for _, r := range p.Requests() {
		names = append(names, r.Key.Name)
	}
	p.Forget()
	slices.Sort(names)
	return strings.Join(names, " ")
}
