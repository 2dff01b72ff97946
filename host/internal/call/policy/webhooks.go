package policy

import (
	"fmt"
	"slices"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/api/kube"
	"github.com/davit-run/davit/host/internal/load/manifest"
)

// WebhookScope returns the namespaces in which a webhook on a resource is in force, or nil for all: those
// that the webhook names or else, those that the manifest grants. The error prints the rule to add.
func (p *Policy) WebhookScope(w abi.Webhook, group, resource string, namespaced bool) ([]string, error) {
	if group == manifest.Group {
		return nil, kube.Errorf(abi.CodeDenied, "%s cannot be intercepted, since that could lock the host out of its Plugins", group)
	}
	a := Access{Group: group, Resource: resource, Subresource: w.Subresource}
	granted, all := p.webhookNamespaces(w.Type, a)
	outside := func(namespace string) bool { return !slices.Contains(granted, namespace) }
	switch {
	case all && len(w.Namespaces) == 0:
		return nil, nil
	case len(w.Namespaces) == 0 && len(granted) > 0 && namespaced:
		return granted, nil
	case len(w.Namespaces) > 0 && (all || namespaced && !slices.ContainsFunc(w.Namespaces, outside)):
		return w.Namespaces, nil
	}
	rule := fmt.Sprintf("{apiGroups: [%q], resources: [%s]", group, a.path())
	if w.Type != abi.WebhookValidate {
		rule += fmt.Sprintf(", %s: true", w.Type)
	}
	return nil, kube.Errorf(abi.CodeDenied, "the manifest does not allow the plugin to %s %s; add to spec.webhooks: %s}", w.Type, a.path(), rule)
}

func (p *Policy) webhookNamespaces(t abi.WebhookType, a Access) (granted []string, all bool) {
	for _, r := range p.webhooks {
		allowsType := t == abi.WebhookValidate || t == abi.WebhookMutate && r.Mutate || t == abi.WebhookConvert && r.Convert
		if allowsType && listed(r.APIGroups, a.Group) && slices.ContainsFunc(r.Resources, a.isResource) {
			granted, all = append(granted, r.Namespaces...), all || len(r.Namespaces) == 0
		}
	}
	slices.Sort(granted)
	granted = slices.Compact(granted)
	if p.also == nil {
		return granted, all
	}
	switch older, olderAll := p.also.webhookNamespaces(t, a); {
	case olderAll:
		return granted, all
	case all:
		return older, false
	default:
		return slices.DeleteFunc(granted, func(namespace string) bool { return !slices.Contains(older, namespace) }), false
	}
}
