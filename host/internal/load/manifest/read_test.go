package manifest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/davit-run/davit/host/internal/load/document"
)

const head = "apiVersion: davit.dev/v1alpha1\nkind: Plugin\nmetadata: {name: web}\nspec:\n  module: {path: web.wasm}\n"

const full = head + `  config: {big: 123456789012345678901234567890, exact: 9007199254740993, text: "a/é😀", list: [1.50, null, true]}
  configFrom: [{secretRef: {namespace: web, name: token}}]
  permissions:
    - {apiGroups: [""], resources: [pods, pods/status], verbs: [get, patch], namespaces: [web]}
  finalizers: [example.com/cleanup]
  serviceAccount: {namespace: web, name: web}
  http: {allow: ["https://api.example.com"]}
  limits: {memory: 64Mi, timeout: 5s, concurrency: 2}
`

const fullJSON = `{"apiVersion":"davit.dev/v1alpha1","kind":"Plugin","metadata":{"name":"web"},"spec":{"module":{"path":"web.wasm"},` +
	`"config":{"big":123456789012345678901234567890,"exact":9007199254740993,"text":"a/é😀","list":[1.50,null,true]},` +
	`"configFrom":[{"secretRef":{"namespace":"web","name":"token"}}],` +
	`"permissions":[{"apiGroups":[""],"resources":["pods","pods/status"],"verbs":["get","patch"],"namespaces":["web"]}],` +
	`"finalizers":["example.com/cleanup"],"serviceAccount":{"namespace":"web","name":"web"},` +
	`"http":{"allow":["https://api.example.com"]},"limits":{"memory":"64Mi","timeout":"5s","concurrency":2}}}`

// parse reads text from a file, as a host does, and fails if a Plugin in it is not valid.
func parse(t *testing.T, text string) ([]Plugin, error) {
	t.Helper()
	if err := os.WriteFile("plugin.yaml", []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Find("plugin.yaml")
}

func spellings() map[string]string {
	escaped := "\t" + strings.NewReplacer("/", `\/`, "😀", `\ud83d\ude00`, `,"`, ",\n\t\"").Replace(fullJSON)
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(full)
	utf16JSON, _ := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(escaped)
	fromServer := strings.Replace(full, "metadata: {name: web}", `metadata:
  name: web
  annotations: {kubectl.kubernetes.io/last-applied-configuration: "{}"}
  creationTimestamp: "2026-01-01T00:00:00Z"
  generation: 3
  managedFields: [{manager: kubectl, fieldsV1: {"f:spec": {}}}]
  resourceVersion: "12"
  uid: 6b1c`, 1) + "status: {conditions: [{type: Ready}]}\n"
	return map[string]string{
		"plain":            full,
		"CRLF":             strings.ReplaceAll(full, "\n", "\r\n"),
		"byte-order mark":  "\ufeff" + full,
		"UTF-16":           utf16,
		"comments":         "# top\n" + strings.ReplaceAll(full, "\n", " # note\n"),
		"other documents":  "---\n---\nkind: ConfigMap\napiVersion: v1\n---\n" + full + "...\n---\n- a list\n---\n# nothing\n",
		"JSON":             fullJSON,
		"escaped JSON":     escaped,
		"JSON with a mark": "\ufeff" + escaped,
		"JSON in UTF-16":   utf16JSON,
		"kubectl get":      fromServer,
		"List":             "apiVersion: v1\nkind: List\nmetadata: {resourceVersion: \"\"}\nitems:\n- " + strings.ReplaceAll(fromServer, "\n", "\n  "),
		"anchors":          strings.NewReplacer("secretRef: {", "secretRef: &ref {", "{namespace: web, name: web}", "{<<: *ref, name: web}").Replace(full),
		"kubectl's no":     full + "  suspend: no\n",
	}
}

func TestEverySpellingOfAManifestReadsTheSame(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, text := range spellings() {
		plugins, err := parse(t, text)
		if err != nil || len(plugins) != 1 {
			t.Errorf("%s: %d plugins, %v", name, len(plugins), err)
		} else if got, _ := json.Marshal(plugins[0]); string(got) != fullJSON {
			t.Errorf("%s:\n got %s\nwant %s", name, got, fullJSON)
		}
	}
}

func TestAStarStandsForEveryNamespace(t *testing.T) {
	t.Chdir(t.TempDir())
	plugins, err := parse(t, strings.Replace(full, "namespaces: [web]", `namespaces: [web, "*"]`, 1))
	if err != nil || plugins[0].Spec.Permissions[0].Namespaces != nil {
		t.Errorf("got %+v, %v", plugins, err)
	}
}

func TestAResourceReadsLikeAFileButMayNameNoPath(t *testing.T) {
	_, spec, _ := strings.Cut(strings.TrimSuffix(fullJSON, "}"), `{"module"`)
	spec = `{"module"` + spec
	withImage := strings.NewReplacer(`"path":"web.wasm"`, `"image":"r.test/web:v1"`).Replace
	if got, _ := json.Marshal(FromResource("web", []byte(withImage(spec)))); string(got) != withImage(fullJSON) {
		t.Errorf("got %s", got)
	}
	for text, want := range map[string]string{
		spec: "spec.module.path: works only in a plugin folder",
		strings.Replace(withImage(spec), "64Mi", "5Gi", 1):      "spec.limits.memory: must be from 1Mi to 4Gi",
		strings.Replace(withImage(spec), "limits", "quotas", 1): `spec: unknown field "quotas"`,
	} {
		p := FromResource("web", []byte(text))
		if !strings.HasPrefix(fmt.Sprint(p.Err), "plugins.davit.dev/web: "+want) || p.Name != "web" || p.ModulePath() != "" {
			t.Errorf("got %+v, want %s", p, want)
		}
	}
}

func aliasBomb(merge bool) string {
	text := head + "  config:\n    a0: &a0 {k: " + strings.Repeat("x", 50) + "}\n"
	for i := 1; i < 40; i++ {
		refs := strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 9)
		if merge {
			text += fmt.Sprintf("    a%d: &a%[1]d {<<: [%s]}\n", i, refs)
		} else {
			text += fmt.Sprintf("    a%d: &a%[1]d [%s]\n", i, refs)
		}
	}
	return text
}

func mistakes() map[string]string {
	rule := func(text string) string { return head + "  permissions:\n    - " + text + "\n" }
	return map[string]string{
		head + "  permssions: []\n":                                `plugin.yaml:6: spec.permssions: unknown key; did you mean "permissions"?`,
		head + "  service_account: {}\n":                           `did you mean "serviceAccount"?`,
		head + "  replicas: 2\n":                                   "spec.replicas: unknown key; use one of module, config,",
		head + "  suspend: \"true\"\n":                             "plugin.yaml:6: spec.suspend: must be true or false",
		head + "  suspend: true\n  suspend: false\n":               "plugin.yaml:7: spec: the key suspend is already set on line 6",
		head + "  finalizers: example.com/a\n":                     "spec.finalizers: is text but must be a list",
		head + "  finalizers: [\"*\"]\n":                           "spec.finalizers[0]: must be one finalizer's exact name",
		head + "  limits: {timeout: 30}\n":                         "spec.limits.timeout: must be a duration with a unit",
		head + "  limits: {timeout: 0s}\n":                         "spec.limits.timeout: must be from 1ms to 1h",
		head + "  limits: {memory: 128MB}\n":                       "spec.limits.memory: must be an amount such as 128Mi",
		head + "  limits: {memory: 1e999999999}\n":                 "spec.limits.memory: must be an amount",
		head + "  limits: {memory: 128m}\n":                        "spec.limits.memory: must be from 1Mi to 4Gi",
		head + "  limits: {concurrency: 1.5}\n":                    "spec.limits.concurrency: must be a whole number",
		head + "  limits: {concurrency: -1}\n":                     "spec.limits.concurrency: must be from 1 to 256",
		head + "  http: {origins: [{origin: 'https://a.test'}]}\n": "spec.http.origins[0].origin: is not allowed",
		head + "  http: {allow: ['https://*.test'], origins: [{origin: 'https://a.test'}, {origin: 'https://A.test:443'}]}\n":                   "origins[1].origin: is listed twice",
		head + "  http: {allow: ['https://a.test'], origins: [{origin: 'https://a.test', requestsPerSecond: -0.5}]}\n":                          "requestsPerSecond: must be from",
		head + "  http: {allow: ['https://a.test'], origins: [{origin: 'https://a.test', requestsPerSecond: ten}]}\n":                           "requestsPerSecond: is text but must be a number",
		head + "  http: {allow: ['http://a.test'], origins: [{origin: 'http://a.test', caBundleFrom: {secretRef: {namespace: a, name: b}}}]}\n": "must start with https://",
		head + "  http: {allow: [\"https://u:hunter2@a.test\"]}\n":                                                                              "spec.http.allow[0]: must be an origin",
		head + "  http: {caBundle: aHVudGVyMg==}\n":                                                                                             "spec.http.caBundle: holds no certificate",
		head + "  serviceAccount: {name: web}\n":                                                                                                "spec.serviceAccount: needs both namespace and name",
		head + "\tsuspend: true\n":                                                                                                              "indent with spaces",
		head + "  config: {password: *hunter2}\n":                                                                                               "put it in quotes",
		head + "  config: {password: \"hunter2\n":                                                                                               "plugin.yaml: not valid YAML or JSON: line 6",
		head + "  config: {hunter2: .inf}\n":                                                                                                    "spec.config: JSON has no such number",
		head + "  config: &loop [*loop]\n":                                                                                                      "spec.config: nested more than 100 levels deep",
		head + "  config: " + strings.Repeat("[", 100_000):                                                                                      "nested more than 100 levels deep",
		head + "  config: " + strings.Repeat("x", 1<<20):                                                                                        "spec.config: is larger than 1 MiB",
		head + strings.Repeat("#", document.MaxSize):                                                                                            "plugin.yaml is larger than the limit of 8 MiB",
		head + "  config: {{ .Values }}\n":                                                                                                      "render it first",
		aliasBomb(false):                                                                                                                        "too large once its aliases are expanded",
		aliasBomb(true):                                                                                                                         "too large once its aliases are expanded",

		head + "  config: hunter2\n  configFrom: [{secretRef: {namespace: a, name: b}}]\n": "spec.config: must be an object",

		rule(`{apiGroups: [apps/v1], resources: [pods], verbs: [get]}`):            "plugin.yaml:7: spec.permissions[0].apiGroups[0]: must be a group without a version",
		rule(`{apiGroups: [v1], resources: [pods], verbs: [get]}`):                 `or "" for the core group`,
		rule(`{apiGroups: [""], resources: [pods/*], verbs: [get]}`):               "or */status",
		rule(`{apiGroups: [""], resources: [Pod], verbs: [get]}`):                  "resources[0]: must be a lower-case plural",
		rule(`{apiGroups: [""], resources: [pods], verbs: [get, wacth]}`):          `verbs[1]: wacth is not a verb; did you mean "watch"?`,
		rule(`{apiGroups: [""], resources: [pods], verbs: [apply]}`):               "it takes patch",
		rule(`{apiGroups: [""], resources: [pods], verbs: [*]}`):                   `as in "*"`,
		rule(`{apiGroups: [""], resources: [pods]}`):                               "spec.permissions[0].verbs: is missing",
		rule(`{apiGroups: [""], resources: [pods], verbs: [get], namespaces: []}`): "leave the key out",
		rule(`{apiGroups: [""], resources: [pods], verbs: [get], namespace: a}`):   `did you mean "namespaces"?`,

		"```yaml\n" + head + "```\n":              "remove the ``` lines",
		strings.Replace(head, ": ", ":\u00a0", 1): "no-break spaces",
		"{\n  // note\n  \"kind\": \"Plugin\"\n}": "start comments with #",

		strings.Replace(head, "v1alpha1", "v1", 1):                    "plugin.yaml:1: apiVersion: must be davit.dev/v1alpha1",
		strings.Replace(head, "Plugin", "Plugn", 1):                   "plugin.yaml:2: kind: must be Plugin",
		strings.Replace(head, "name: web", "name: ../Web", 1):         "metadata.name: must be at most 63 lower-case",
		strings.Replace(head, "name: web", "name: 12", 1):             "metadata.name: is a number but must be text; put it in quotes",
		strings.Replace(head, "path: web.wasm", "", 1):                "spec.module: names no module",
		strings.Replace(head, "path: web.wasm", "image: web", 1):      "spec.module.image: must be a registry",
		strings.Replace(head, ".wasm", ".wasm, image: r.test/a:1", 1): "spec.module: has both path and image",
	}
}

func TestAMistakeGetsOneLineWithFileFieldAndFixButNoValue(t *testing.T) {
	t.Chdir(t.TempDir())
	for text, want := range mistakes() {
		_, err := parse(t, text)
		got := fmt.Sprint(err)
		if !strings.HasPrefix(got, "plugin.yaml") || !strings.Contains(got, want) || strings.Contains(got, "\n") || strings.Contains(got, "hunter2") {
			t.Errorf("for %.200q\n got %s\nwant %s", strings.TrimPrefix(text, head), got, want)
		}
	}
}

func TestFindSearchesInDepthAndPassesOverWhatIsNoManifest(t *testing.T) {
	dir := t.TempDir()
	write := func(name, text string) {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	named := func(name string) string { return strings.Replace(head, "name: web", "name: "+name, 1) }
	write("a/b/one.yml", named("one"))
	write("two.JSON", fullJSON)
	write("..2026/plugin.yaml", named("hidden"))
	write("plugin.yaml.bak", named("backup"))
	write("chart/template.yaml", "{{ if }}: [")
	if err := os.Symlink(dir, filepath.Join(dir, "a", "loop")); err != nil {
		t.Fatal(err)
	}
	plugins, err := Find(dir)
	if err != nil || len(plugins) != 2 || plugins[0].ModulePath() != filepath.Join(dir, "a/b/web.wasm") || plugins[1].Name != "web" {
		t.Fatalf("got %+v, %v", plugins, err)
	}
	write("again.yaml", named("one"))
	if _, err := Find(dir); err == nil || !strings.Contains(err.Error(), "one is also the name of a plugin in") {
		t.Errorf("with a name twice: %v", err)
	}
	if _, err := Find(t.TempDir()); err == nil || !strings.Contains(err.Error(), "holds no manifest") {
		t.Errorf("in an empty folder: %v", err)
	}
}

// FuzzParse checks that an error names the file, and that what is accepted survives being written out.
func FuzzParse(f *testing.F) {
	for _, text := range spellings() {
		f.Add([]byte(text))
	}
	for text := range mistakes() {
		if len(text) < 1000 {
			f.Add([]byte(text))
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		plugins, err := Parse("plugin.yaml", data)
		for _, p := range plugins {
			err = cmp.Or(err, p.Err)
		}
		if err != nil && (!strings.HasPrefix(err.Error(), "plugin.yaml") || strings.Contains(err.Error(), "\n")) {
			t.Fatalf("the error is not one line that starts with the file: %q", err)
		}
		for _, p := range slices.DeleteFunc(plugins, func(p Plugin) bool { return p.Err != nil }) {
			text, err := document.ToYAML(p)
			if err != nil {
				t.Fatal(err)
			}
			again, err := Parse("again.yaml", text)
			if err != nil || len(again) != 1 {
				t.Fatalf("reading back %s: %v", text, err)
			}
			want, _ := json.Marshal(p)
			if got, _ := json.Marshal(again[0]); string(got) != string(want) {
				t.Fatalf("wrote %s\n read %s", want, got)
			}
		}
	})
}
