package install

import (
	"errors"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/davit-run/davit/host/internal/load/manifest"
)

// giveAccount applies --service-account, and returns the ServiceAccount to print.
func giveAccount(p *manifest.Plugin, o Options) (*metav1.PartialObjectMetadata, error) {
	namespace, name, qualified := strings.Cut(o.ServiceAccount, "/")
	if !qualified {
		namespace, name = o.Namespace, o.ServiceAccount
	}
	switch {
	case len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(name)) > 0:
		return nil, errors.New("--service-account: must be NAME or NAMESPACE/NAME, in lower-case letters, digits and '-'")
	case namespace == o.Namespace && name == o.Name:
		return nil, errors.New("--service-account: that is the host's own; choose another name, such as the plugin's")
	}
	p.Spec.ServiceAccount = &manifest.Ref{Namespace: namespace, Name: name}
	return &metav1.PartialObjectMetadata{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ServiceAccount"},
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: pluginLabels(*p, o)},
	}, nil
}
