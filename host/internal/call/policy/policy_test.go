package policy

import (
	"strings"
	"testing"

	"github.com/davit-run/davit/host/internal/load/manifest"
)

func rule(groups, resources, verbs, names, namespaces string) manifest.Spec {
	return manifest.Spec{Permissions: []manifest.Rule{{
		APIGroups: strings.Split(groups, ","), Resources: strings.Fields(resources), Verbs: strings.Fields(verbs),
		ResourceNames: strings.Fields(names), Namespaces: strings.Fields(namespaces),
	}}}
}

func TestRulesMeanWhatTheyDoInRBAC(t *testing.T) {
	get := Access{Verb: "get", Resource: "pods", Namespace: "web", Name: "a"}
	status := Access{Verb: "patch", Resource: "pods", Subresource: "status", Namespace: "web", Name: "a"}
	listAll := Access{Verb: "list", Resource: "pods"}
	namespace := Access{Verb: "get", Resource: "namespaces", Name: "web"}
	for name, c := range map[string]struct {
		spec   manifest.Spec
		access Access
		want   bool
	}{
		"nothing by default":                 {manifest.Spec{}, get, false},
		"an exact rule":                      {rule("", "pods", "get", "", ""), get, true},
		"another group":                      {rule("apps", "pods", "get", "", ""), get, false},
		"another verb":                       {rule("", "pods", "list watch", "", ""), get, false},
		"wildcards":                          {rule("*", "*", "*", "", ""), status, true},
		"a resource is not its subresource":  {rule("", "pods", "*", "", ""), status, false},
		"a subresource is not its resource":  {rule("", "pods/status", "*", "", ""), get, false},
		"a subresource of all":               {rule("", "*/status", "patch", "", ""), status, true},
		"no wildcard for subresources":       {rule("", "pods/*", "patch", "", ""), status, false},
		"a name":                             {rule("", "pods", "get", "a", ""), get, true},
		"no wildcard for names":              {rule("", "pods", "get", "*", ""), get, false},
		"a name does not allow a whole list": {rule("", "pods", "list", "a", ""), listAll, false},
		"a namespace":                        {rule("", "pods", "get", "", "web"), get, true},
		"another namespace":                  {rule("", "pods", "get", "", "db"), get, false},
		"a namespace is not all":             {rule("", "pods", "list", "", "web"), listAll, false},
		"a Namespace lies in itself":         {rule("", "namespaces", "get", "", "web"), namespace, true},
	} {
		if err := New(c.spec).Allow(c.access); (err == nil) != c.want {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestANewerManifestOnlyTakesAway(t *testing.T) {
	p := New(rule("", "pods", "get list", "", "")).And(rule("", "pods", "get delete", "", ""))
	for verb, want := range map[string]bool{"get": true, "list": false, "delete": false} {
		if p.Allows(Access{Verb: verb, Resource: "pods"}) != want {
			t.Errorf("%s is allowed: %t", verb, !want)
		}
	}
}

func TestARefusedWatchPrintsOneRuleThatIsEnough(t *testing.T) {
	const rest = `add to spec.permissions: {apiGroups: [""], resources: [secrets], verbs: [list, watch]`
	everywhere, confined := rule("", "pods", "list watch", "", ""), rule("", "pods", "list watch", "", "b a")
	for _, c := range []struct {
		spec       manifest.Spec
		namespaces string
		namespaced bool
		want       string
	}{
		{everywhere, "", true, "secrets; " + rest + "}"},
		{everywhere, "a b", true, rest + `, namespaces: ["a", "b"]}`},
		{confined, "", true, "narrow the watch to the namespaces of the other rules, and " + rest + `, namespaces: ["a", "b"]}`},
		{confined, "", false, "secrets; " + rest + "}"},
		{rule("", "secrets", "list", "", ""), "", true, "to watch secrets; " + rest + "}"},
	} {
		err := New(c.spec).AllowWatch(Access{Resource: "secrets"}, strings.Fields(c.namespaces), c.namespaced)
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %s", err, c.want)
		}
	}
}
