package install

import (
	"fmt"
	"slices"

	"github.com/davit-run/davit/host/internal/load/bundle"
	"github.com/davit-run/davit/host/internal/load/document"
	"github.com/davit-run/davit/host/internal/load/manifest"
)

// Override applies the files in order. The last that names namespaces confines the permissions and webhooks that result.
func Override(b *bundle.Bundle, files []string) error {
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
		b.Spec.Permissions, b.Spec.Webhooks = confine(*b, namespaces, b.Spec.Permissions...), confineWebhooks(*b, namespaces)
	}
	return nil
}

// confine gives every rule the namespaces. What a rule allows on resources that have none stays as it was, in
// a rule of its own.
func confine(b bundle.Bundle, namespaces []string, given ...manifest.Rule) (rules []manifest.Rule) {
	for _, rule := range given {
		for _, group := range rule.APIGroups {
			inside, outside := rule, rule
			inside.APIGroups, inside.Resources, inside.Namespaces = []string{group}, nil, namespaces
			outside.APIGroups, outside.Resources = []string{group}, nil
			for _, resource := range rule.Resources {
				if !b.Namespaced(group, resource) {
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

// confineWebhooks leaves a rule with convert as it is, since a conversion serves every namespace.
func confineWebhooks(b bundle.Bundle, namespaces []string) (rules []manifest.WebhookRule) {
	for _, w := range b.Spec.Webhooks {
		if w.Convert {
			rules = append(rules, w)
			continue
		}
		for _, r := range confine(b, namespaces, manifest.Rule{APIGroups: w.APIGroups, Resources: w.Resources, Namespaces: w.Namespaces}) {
			rules = append(rules, manifest.WebhookRule{APIGroups: r.APIGroups, Resources: r.Resources, Namespaces: r.Namespaces, Mutate: w.Mutate})
		}
	}
	return rules
}
