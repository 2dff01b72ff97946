package manifest

import (
	"cmp"
	"slices"
	"strings"
)

// WebhookRule lets the plugin see and refuse the requests about some resources.
type WebhookRule struct {
	APIGroups  []string `json:"apiGroups"`
	Resources  []string `json:"resources"`
	Namespaces []string `json:"namespaces,omitempty"`
	// Mutate also lets it change their objects, and Convert take those from one API version to another.
	Mutate  bool `json:"mutate,omitempty"`
	Convert bool `json:"convert,omitempty"`
}

// MayMutate reports whether any rule of spec.webhooks allows mutation.
func (s Spec) MayMutate() bool {
	return slices.ContainsFunc(s.Webhooks, func(r WebhookRule) bool { return r.Mutate })
}

// ConvertedCRDs returns the names of the CRDs that spec.webhooks lets the plugin convert.
func (s Spec) ConvertedCRDs() (names []string) {
	for _, r := range s.Webhooks {
		for _, group := range r.APIGroups {
			for _, resource := range r.Resources {
				if r.Convert && !strings.Contains(resource, "/") {
					names = append(names, resource+"."+group)
				}
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func validateWebhookRule(field string, r WebhookRule) *problem {
	return cmp.Or(
		validateRule(field, Rule{APIGroups: r.APIGroups, Resources: r.Resources, Namespaces: r.Namespaces, Verbs: []string{"*"}}),
		each(field+".apiGroups", r.APIGroups, func(field, group string) *problem {
			return cmp.Or(
				unless(group != Group, field, "%s cannot be intercepted, since that could lock the host out of its Plugins", Group),
				unless(!r.Convert || strings.Contains(group, "."), field, "must be the group of a CRD, since the rule has convert"),
			)
		}),
		each(field+".resources", r.Resources, func(field, resource string) *problem {
			return unless(!r.Convert || !strings.Contains(resource, "*"), field, "must name one resource, since the rule has convert")
		}),
		unless(!r.Convert || r.Namespaces == nil, field+".namespaces", "cannot narrow convert, which serves every namespace; give convert a rule of its own"),
	)
}
