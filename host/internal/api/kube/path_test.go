package kube

import (
	"net/url"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/davit-run/davit/host/internal/api/object"
)

// FuzzRequestPath checks that whatever a plugin names reaches the API server as those very segments.
func FuzzRequestPath(f *testing.F) {
	for _, text := range []string{"a", "..", "a/b", "%2f", "a?b#c", "system:x", "é\x00", ""} {
		f.Add("apps/v1", "ns", text, "status")
		f.Add("v1", text, "a", text)
		f.Add(text, "ns", "a", "")
	}
	f.Fuzz(func(t *testing.T, apiVersion, namespace, name, subresource string) {
		kind := &object.Type{APIVersion: apiVersion, Kind: "Thing"}
		r := Request{Verb: "get", Resource: &Resource{Type: kind, Plural: "things", Namespaced: true}, Name: object.Name{Namespace: namespace, Name: name}, Subresource: subresource}
		built, err := r.path()
		if err != nil || CheckType(*kind) != nil {
			return
		}
		received, err := url.ParseRequestURI((&url.URL{Path: built}).RequestURI())
		if err != nil {
			t.Fatal(err)
		}
		want := slices.Concat(strings.Split(apiVersion, "/"), []string{"namespaces", namespace, "things", name}, slices.DeleteFunc([]string{subresource}, func(s string) bool { return s == "" }))
		if got := strings.Split(path.Clean(received.Path), "/")[2:]; !slices.Equal(got, want) || received.RawQuery != "" {
			t.Errorf("the server reads %q and the query %q", got, received.RawQuery)
		}
	})
}
