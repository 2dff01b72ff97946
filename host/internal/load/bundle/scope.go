package bundle

import (
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/davit-run/davit/host/internal/load/manifest"
)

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

// Namespaced tells a resource's scope with no cluster. One that is neither Kubernetes' nor the plugin's own counts as namespaced.
func (b Bundle) Namespaced(group, resource string) bool {
	resource, _, _ = strings.Cut(resource, "/")
	for _, crd := range b.CRDs {
		if gjson.GetBytes(crd, "metadata.name").Str == resource+"."+group {
			return gjson.GetBytes(crd, "spec.scope").Str != "Cluster"
		}
	}
	return !slices.Contains(clusterScoped[group], resource) && !slices.Contains(clusterScoped[group], "*")
}
