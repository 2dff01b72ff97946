package install

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/davit-run/davit/host/internal/load/bundle"
	"github.com/davit-run/davit/host/internal/load/document"
	"github.com/davit-run/davit/host/internal/load/manifest"
)

// override applies the files in order. The last that names namespaces confines the permissions that result.
func override(b *bundle.Bundle, files []string) error {
	var namespaces []string
	for _, file := range files {
		text, err := document.ReadFile(file)
		if err != nil {
			return fmt.Errorf("--overrides: %w", err)
		}
		docs, err := document.Parse(file, text)
		if err != nil {
			return err
		}
		for _, doc := range docs {
			named, err := b.Override(doc)
			if err != nil {
				return err
			}
			if named != nil {
				namespaces = named
			}
		}
	}
	if namespaces != nil {
		b.Spec.Permissions = confine(*b, namespaces)
	}
	return nil
}

// clusterScoped lists Kubernetes' own resources that have no namespace, by group. * stands for the whole group.
var clusterScoped = map[string][]string{
	"":                             {"componentstatuses", "namespaces", "nodes", "persistentvolumes"},
	"admissionregistration.k8s.io": {"*"},
	"apiextensions.k8s.io":         {"*"},
	"apiregistration.k8s.io":       {"*"},
	"authentication.k8s.io":        {"*"},
	"authorization.k8s.io":         {"selfsubjectaccessreviews", "selfsubjectrulesreviews", "subjectaccessreviews"},
	"certificates.k8s.io":          {"certificatesigningrequests", "clustertrustbundles"},
	"flowcontrol.apiserver.k8s.io": {"*"},
	"networking.k8s.io":            {"ingressclasses", "ipaddresses", "servicecidrs"},
	"node.k8s.io":                  {"*"},
	"rbac.authorization.k8s.io":    {"clusterrolebindings", "clusterroles"},
	"resource.k8s.io":              {"deviceclasses", "devicetaintrules", "resourceslices"},
	"scheduling.k8s.io":            {"priorityclasses"},
	"storage.k8s.io":               {"csidrivers", "csinodes", "storageclasses", "volumeattachments", "volumeattributesclasses"},
	manifest.Group:                 {"*"},
}

// confine gives every rule the namespaces. What a rule allows on resources that have none stays as it was, in
// a rule of its own.
func confine(b bundle.Bundle, namespaces []string) (rules []manifest.Rule) {
	for _, rule := range b.Spec.Permissions {
		for _, group := range rule.APIGroups {
			inside, outside := rule, rule
			inside.APIGroups, inside.Resources, inside.Namespaces = []string{group}, nil, namespaces
			outside.APIGroups, outside.Resources = []string{group}, nil
			for _, resource := range rule.Resources {
				if hasNoNamespace(b, group, resource) {
					outside.Resources = append(outside.Resources, resource)
				} else {
					inside.Resources = append(inside.Resources, resource)
				}
			}
			rules = append(rules, inside, outside)
		}
	}
	return slices.DeleteFunc(rules, func(r manifest.Rule) bool { return len(r.Resources) == 0 })
}

func hasNoNamespace(b bundle.Bundle, group, resource string) bool {
	resource, _, _ = strings.Cut(resource, "/")
	for _, crd := range b.CRDs {
		if gjson.GetBytes(crd, "metadata.name").Str == resource+"."+group {
			return gjson.GetBytes(crd, "spec.scope").Str == "Cluster"
		}
	}
	return slices.Contains(clusterScoped[group], resource) || slices.Contains(clusterScoped[group], "*")
}
