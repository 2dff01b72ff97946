// Package policy decides what a plugin may do: its permissions, finalizers and origins, and as whom it acts.
package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/api/kube"
	"github.com/davit-run/davit/host/internal/api/object"
	"github.com/davit-run/davit/host/internal/call/origin"
	"github.com/davit-run/davit/host/internal/load/manifest"
)

// Policy never changes, so it is safe for concurrent use.
type Policy struct {
	rules      []manifest.Rule
	finalizers []string
	origins    origin.Patterns
	account    kube.Account
	// also, if set, must agree as well.
	also *Policy
}

// New returns the policy of a manifest.
func New(spec manifest.Spec) *Policy {
	p := &Policy{rules: spec.Permissions, finalizers: spec.Finalizers, origins: origin.ParseValid(spec.HTTP.Allow)}
	if sa := spec.ServiceAccount; sa != nil {
		p.account = kube.Account(sa.Namespace + ":" + sa.Name)
	}
	return p
}

// And returns the policy that allows only what both p and a newer manifest allow, as the newer one's account.
func (p *Policy) And(spec manifest.Spec) *Policy {
	newer := New(spec)
	newer.also = p
	return newer
}

// Account is whom the plugin's requests are made as.
func (p *Policy) Account() kube.Account { return p.account }

// AllowsOrigin reports whether the http operation may reach an origin.
func (p *Policy) AllowsOrigin(target string) bool {
	return p.origins.Find(target) != "" && (p.also == nil || p.also.AllowsOrigin(target))
}

// Access is a request as RBAC sees it. An empty Namespace is a cluster-scoped object, or all namespaces.
type Access struct {
	Verb, Group, Resource, Subresource, Namespace, Name string
}

// To returns the Access of a verb to an object, or to a collection if the name is partial.
func To(verb string, res *kube.Resource, n object.Name, subresource string) Access {
	return Access{Verb: verb, Group: res.Group, Resource: res.Plural, Subresource: subresource, Namespace: n.Namespace, Name: n.Name}
}

// Allow returns nil, or an *abi.Error that prints the rule to add.
func (p *Policy) Allow(a Access) error {
	if p.Allows(a) {
		return nil
	}
	what, rule := a.path(), fmt.Sprintf("{apiGroups: [%q], resources: [%s], verbs: [%s]", a.Group, a.path(), a.Verb)
	if a.Group != "" {
		what += " in the group " + a.Group
	}
	if a.Name != "" {
		what += fmt.Sprintf(" named %q", a.Name)
	}
	if a.Namespace != "" {
		what += fmt.Sprintf(" in the namespace %q", a.Namespace)
		rule += fmt.Sprintf(", namespaces: [%q]", a.Namespace)
	}
	return &abi.Error{
		Code:    abi.CodeDenied,
		Message: fmt.Sprintf("the manifest does not allow the plugin to %s %s; add to spec.permissions: %s}", a.Verb, what, rule),
	}
}

// Allows is Allow without the message.
func (p *Policy) Allows(a Access) bool {
	// RBAC takes a Namespace to lie in itself.
	if a.Group == "" && a.Resource == "namespaces" {
		a.Namespace = cmp.Or(a.Namespace, a.Name)
	}
	return slices.ContainsFunc(p.rules, a.matches) && (p.also == nil || p.also.Allows(a))
}

// AllowsAny reports whether the plugin may do anything to an object.
func (p *Policy) AllowsAny(a Access) bool {
	return slices.ContainsFunc([]string{"get", "list", "watch", "create", "update", "patch", "delete"}, func(verb string) bool {
		a.Verb = verb
		return p.Allows(a)
	})
}

func (a Access) path() string {
	if a.Subresource == "" {
		return a.Resource
	}
	return a.Resource + "/" + a.Subresource
}

func (a Access) matches(r manifest.Rule) bool {
	return listed(r.Verbs, a.Verb) && listed(r.APIGroups, a.Group) && slices.ContainsFunc(r.Resources, a.isResource) &&
		(len(r.ResourceNames) == 0 || a.Name != "" && slices.Contains(r.ResourceNames, a.Name)) &&
		(len(r.Namespaces) == 0 || listed(r.Namespaces, a.Namespace))
}

func (a Access) isResource(pattern string) bool {
	resource, subresource, _ := strings.Cut(pattern, "/")
	return pattern == "*" || subresource == a.Subresource && (resource == a.Resource || resource == "*")
}

func listed(list []string, s string) bool {
	return slices.Contains(list, "*") || slices.Contains(list, s)
}

// owns reports whether the plugin may add and remove a finalizer.
func (p *Policy) owns(finalizer string) bool {
	return slices.Contains(p.finalizers, finalizer) && (p.also == nil || p.also.owns(finalizer))
}
