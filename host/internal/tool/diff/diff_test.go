package diff

import (
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
	"sigs.k8s.io/yaml"

	"github.com/davit-run/davit/host/internal/load/manifest"
)

func jsonOf(t *testing.T, text string) []byte {
	t.Helper()
	data, err := yaml.YAMLToJSON([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestWhichFieldsASchemaPrunes(t *testing.T) {
	const free = "x-kubernetes-preserve-unknown-fields: true"
	for _, test := range []struct{ old, next, want string }{
		{"{properties: {a: {}}}", "{properties: {a: {}, b: {}}}", ""},
		{"{properties: {a: {properties: {b: {}, c: {}}}}}", "{properties: {a: {properties: {b: {}}}}}", "v1.a.c"},
		{"{properties: {metadata: {}, a: {properties: {metadata: {}}}}}", "{properties: {a: {}}}", "v1.a.metadata"},
		{"{properties: {a: {items: {properties: {b: {}}}}}}", "{properties: {a: {items: {}}}}", "v1.a[].b"},
		{"{properties: {a: {}}}", "{" + free + "}", ""},
		{"{" + free + "}", "{properties: {a: {}}}", "v1.*"},
		{"{properties: {a: {properties: {b: {}}}}}", "{properties: {a: {}}, " + free + "}", "v1.a.b"},
		{"{additionalProperties: {properties: {b: {}}}}", "{additionalProperties: {}}", "v1.*.b"},
		{"{additionalProperties: {}}", "{properties: {a: {}}}", "v1.*"},
		{"{properties: {a: {}}}", "{additionalProperties: {}}", ""},
	} {
		if got := strings.Join(pruned("v1", gjson.ParseBytes(jsonOf(t, test.old)), gjson.ParseBytes(jsonOf(t, test.next))), " "); got != test.want {
			t.Errorf("from %s to %s: got %q, want %q", test.old, test.next, got, test.want)
		}
	}
}

func TestWhichPermissionsAreNew(t *testing.T) {
	for _, test := range []struct{ old, next, want string }{
		{"resources: [pods], verbs: [get, list]", "resources: [pods], verbs: [get]", ""},
		{"resources: ['*'], verbs: ['*']", "resources: [pods/status], verbs: [patch], namespaces: [a]", ""},
		{"resources: [pods], verbs: [get]", "resources: [pods, pods/status], verbs: [get, list]", "resources:[pods],verbs:[list] resources:[pods/status],verbs:[get,list]"},
		{"resources: [pods], verbs: [get]", "resources: [pods], verbs: ['*']", "resources:[pods],verbs:[*]"},
		{"resources: [pods], verbs: [get], namespaces: [a]", "resources: [pods], verbs: [get]", "resources:[pods],verbs:[get]"},
		{"resources: [pods], verbs: [get], namespaces: [a]", "resources: [pods], verbs: [get], namespaces: [a, b, c]", "resources:[pods],verbs:[get],namespaces:[b,c]"},
		{"resources: [pods], verbs: [get], resourceNames: [a]", "resources: [pods], verbs: [get]", "resources:[pods],verbs:[get]"},
	} {
		var specs [2]manifest.Spec
		for i, rule := range []string{test.old, test.next} {
			if err := json.Unmarshal(jsonOf(t, "permissions: [{apiGroups: [''], "+rule+"}]"), &specs[i]); err != nil {
				t.Fatal(err)
			}
		}
		got := strings.NewReplacer("permission {apiGroups:[''],", "", "}", "").Replace(strings.Join(additions(specs[0], specs[1]).lines(), " "))
		if got != test.want {
			t.Errorf("from %s to %s: got %q, want %q", test.old, test.next, got, test.want)
		}
	}
}

var errSent = errors.New("sent")

type wire struct{}

func (wire) RoundTrip(*http.Request) (*http.Response, error) { return nil, errSent }

func TestTheTransportPassesOnlyReadsAndDryRuns(t *testing.T) {
	for request, want := range map[string]bool{
		"GET /a ": true, "POST /a {}": false, "PATCH /a?dryRun=All {}": true, "PUT /a?dryRun= {}": false,
		"DELETE /a?dryRun=All ": true, "DELETE /a?dryRun=All {}": false, `DELETE /a {"dryRun":["All"]}`: true,
	} {
		parts := strings.Split(request, " ")
		req, err := http.NewRequestWithContext(t.Context(), parts[0], parts[1], strings.NewReader(parts[2]))
		if err != nil {
			t.Fatal(err)
		}
		if _, err := onlyDryRuns(wire{}).RoundTrip(req); errors.Is(err, errSent) != want { //nolint:bodyclose // There is no response.
			t.Errorf("%s: %v", request, err)
		}
	}
}
