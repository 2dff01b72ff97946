package importer

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/controller-tools/pkg/rbac"
)

// manifest is what goes into plugin.yaml.
type manifest struct {
	name        string
	permissions map[access][]string // the verbs
	finalizers  []string
	hooks       []hook
}

// access is a resource that a rule is about. names is a list as YAML.
type access struct{ namespace, group, resource, names string }

func (p *project) manifest(name string) (m manifest, err error) {
	m.name, err = p.pluginName(name)
	if err != nil {
		return m, err
	}
	m.permissions, err = p.permissions()
	if err != nil {
		return m, err
	}
	m.finalizers = p.finalizers()
	m.hooks, err = p.webhooks()
	return m, err
}

// permissions joins the markers with the generated role, since a project may lack either.
func (p *project) permissions() (map[access][]string, error) {
	rules, err := readMarkers[rbac.Rule](p.files, rbac.RuleDefinition)
	if err != nil {
		return nil, err
	}
	roles, err := readYAML[rbacv1.Role](p.dir, "config/rbac/role.y*ml")
	if err != nil {
		return nil, err
	}
	for _, role := range roles {
		for _, r := range role.Rules {
			rules = append(rules, rbac.Rule{Groups: r.APIGroups, Resources: r.Resources, ResourceNames: r.ResourceNames, Verbs: r.Verbs, URLs: r.NonResourceURLs, Namespace: role.Namespace})
		}
	}
	verbs := map[access][]string{}
	for _, r := range rules {
		if len(r.URLs) > 0 {
			p.note("A plugin can read no URL of the API server but those of discovery, so the rule for %s is left out.", strings.Join(r.URLs, ", "))
		}
		if r.Namespace != "" {
			p.note("Some permissions are only for the namespace %q. Correct it in plugin.yaml if the operator is installed into another.", r.Namespace)
		}
		if slices.Contains(r.Verbs, "deletecollection") { // the host deletes one object at a time
			r.Verbs = append(r.Verbs, "list", "delete")
		}
		for _, group := range r.Groups {
			for _, resource := range r.Resources {
				a := access{r.Namespace, coreAsEmpty(group), strings.ToLower(resource), yamlList(sorted(r.ResourceNames))}
				verbs[a] = sorted(slices.Concat(verbs[a], r.Verbs))
			}
		}
	}
	if len(verbs) == 0 {
		p.note("There are no RBAC markers and no config/rbac/role.yaml. Fill in spec.permissions; davit check prints the rules for the watches.")
	}
	return verbs, nil
}

func coreAsEmpty(group string) string {
	if group == "core" {
		return ""
	}
	return group
}

func sorted(list []string) []string { return slices.Compact(slices.Sorted(slices.Values(list))) }

// yamlList quotes whatever YAML might read as anything but that text.
func yamlList(items []string) string {
	quoted := make([]string, len(items))
	for i, item := range items {
		quoted[i] = yamlText(item)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}

func yamlText(text string) string {
	plain := text != "" && text[0] >= 'a' && text[0] <= 'z' && strings.Trim(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789./-") == ""
	if plain && !slices.Contains([]string{"y", "n", "yes", "no", "on", "off", "true", "false", "null"}, strings.ToLower(text)) {
		return text
	}
	return strconv.Quote(text)
}

func (m manifest) yaml() []byte {
	text := fmt.Appendf(nil, `apiVersion: davit.dev/v1alpha1
kind: Plugin
metadata:
  name: %s
spec:
  module: {path: bin/%s.wasm}
  # Each key is an environment variable of the operator, and sets its flag of that name.
  config: {}
`, yamlText(m.name), m.name)
	section := func(name string, lines []string) {
		if len(lines) > 0 {
			text = fmt.Appendf(text, "  %s:\n    - %s\n", name, strings.Join(lines, "\n    - "))
		}
	}
	section("permissions", m.rules())
	if len(m.finalizers) > 0 {
		text = fmt.Appendf(text, "  finalizers: %s\n", yamlList(m.finalizers))
	}
	section("webhooks", webhookRules(m.hooks))
	return text
}

// rules puts the resources of a group that are alike into one rule.
func (m manifest) rules() (lines []string) {
	type rule struct{ group, rest string }
	resources := map[rule][]string{}
	for a, verbs := range m.permissions {
		r := rule{a.group, "verbs: " + yamlList(verbs)}
		if a.names != "[]" {
			r.rest += ", resourceNames: " + a.names
		}
		if a.namespace != "" {
			r.rest += ", namespaces: " + yamlList([]string{a.namespace})
		}
		resources[r] = sorted(append(resources[r], a.resource))
	}
	for _, r := range slices.SortedFunc(maps.Keys(resources), func(a, b rule) int {
		return cmp.Or(cmp.Compare(a.group, b.group), slices.Compare(resources[a], resources[b]), cmp.Compare(a.rest, b.rest))
	}) {
		lines = append(lines, fmt.Sprintf("{apiGroups: %s, resources: %s, %s}", yamlList([]string{r.group}), yamlList(resources[r]), r.rest))
	}
	return lines
}
