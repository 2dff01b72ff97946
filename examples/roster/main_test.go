//go:build !wasip1

package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/davit-run/davit/sdk"
	"github.com/davit-run/davit/sdk/sdktest"
)

func TestMain(m *testing.M) { sdktest.Main(m) }

var (
	rosterKey = rosters.Key(namespace, rosterName)
	five      = []string{"amber", "blue", "cyan", "green", "red"}
)

// wantMembers checks the members once the plugin is idle.
func wantMembers(t *testing.T, h *sdktest.Harness, want ...string) {
	t.Helper()
	h.Idle()
	if got := memberKeys(h); !slices.Equal(got, want) {
		t.Fatalf("got the members %q, want %q", got, want)
	}
}

func memberKeys(h *sdktest.Harness) (keys []string) {
	for _, m := range h.List(members, namespace, memberLabel) {
		keys = append(keys, m.Label(memberLabel))
	}
	slices.Sort(keys)
	return keys
}

func memberOf(h *sdktest.Harness, key string) sdk.Key {
	return members.Key(namespace, h.List(members, namespace, memberLabel+"="+key)[0].Name())
}

func TestMembersFollowTheKeys(t *testing.T) {
	h := sdktest.Start(t)
	h.ApplyFile("sample.yaml")
	wantMembers(t, h, five...)

	long := strings.Repeat("x", 64)
	h.Patch(rosterKey, `{data: {red: null, .hidden: "", `+long+`: ""}, binaryData: {black: AA==}}`)
	h.Delete(memberOf(h, "blue"))
	wantMembers(t, h, "amber", "black", "blue", "cyan", "green")
	h.WaitEvent(rosterKey, "InvalidKey")

	h.Apply(`{apiVersion: v1, kind: ConfigMap, metadata: {name: twin, namespace: default, labels: {%s: cyan}}}`, memberLabel)
	wantMembers(t, h, "amber", "black", "blue", "cyan", "green")
}

func TestWithTheChildrensWatchHeldItMakesExactlyFiveAndKeepsWorking(t *testing.T) {
	h := sdktest.Start(t)
	holdMembers(t, h)
	h.ApplyFile("sample.yaml")
	for i, value := range []string{"a", "b", "c", "d", "e"} {
		h.Eventually("the roster is reconciled", func() bool { return len(h.Reconciles(rosterKey)) >= i+2 })
		h.Patch(rosterKey, `data: {red: `+value+`}`)
	}
	h.Eventually("the roster is reconciled", func() bool { return len(h.Reconciles(rosterKey)) >= 7 })
	if got := memberKeys(h); !slices.Equal(got, five) {
		t.Fatalf("got the members %q, want %q", got, five)
	}

	h.Patch(rosterKey, `data: {red: null, white: ""}`)
	h.Eventually("white takes the place of red", func() bool {
		return slices.Equal(memberKeys(h), []string{"amber", "blue", "cyan", "green", "white"})
	})
	creates := 0
	for _, r := range h.Proxy().Requests() {
		if r.Verb == "create" && r.Resource == "configmaps" {
			creates++
		}
	}
	if creates != 6 {
		t.Errorf("got %d creates, want 6", creates)
	}
}

func TestDeletingTheRosterRemovesEveryMember(t *testing.T) {
	h := sdktest.Start(t)
	for _, c := range []struct {
		name          string
		before, after func()
	}{
		{"seen", func() {}, func() {}},
		{"missed", func() { h.Hold("configmaps") }, func() { h.Expire("configmaps") }},
		{"while no host runs", h.StopHost, h.StartHost},
	} {
		t.Log("the deletion is", c.name)
		h.ApplyFile("sample.yaml")
		wantMembers(t, h, five...)
		c.before()
		h.Delete(rosterKey)
		c.after()
		wantMembers(t, h)
	}
}

func TestARosterThatIsReplacedInAGapKeepsItsMembers(t *testing.T) {
	h := sdktest.Start(t)
	h.ApplyFile("sample.yaml")
	wantMembers(t, h, five...)
	red := memberOf(h, "red")

	h.Hold("configmaps")
	h.Delete(rosterKey)
	h.Apply(`{apiVersion: v1, kind: ConfigMap, metadata: {name: roster, namespace: default}, data: {red: ""}}`)
	h.Expire("configmaps")
	wantMembers(t, h, "red")
	if h.Get(red) == nil {
		t.Error("red was made again")
	}
}
