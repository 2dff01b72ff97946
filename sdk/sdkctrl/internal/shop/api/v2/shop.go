// Package v2 is a version of Shop in which tills are called checkouts.
package v2

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/conversion"

	v1 "github.com/davit-run/davit/sdk/sdkctrl/internal/shop/api/v1"
)

// GroupVersion is that of the types.
var GroupVersion = schema.GroupVersion{Group: "test.davit.dev", Version: "v2"}

// AddToScheme registers the types.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion, &Shop{}, &ShopList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}

// Shop has a ConfigMap for each of its tills.
type Shop struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              ShopSpec      `json:"spec"`
	Status            v1.ShopStatus `json:"status,omitzero"`
}

// ShopList is a list of Shops.
type ShopList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Shop `json:"items"`
}

// DeepCopyObject implements runtime.Object.
func (s *Shop) DeepCopyObject() runtime.Object {
	out := *s
	s.DeepCopyInto(&out.ObjectMeta)
	return &out
}

// DeepCopyObject implements runtime.Object.
func (l *ShopList) DeepCopyObject() runtime.Object {
	out := &ShopList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for i := range l.Items {
		out.Items = append(out.Items, *l.Items[i].DeepCopyObject().(*Shop))
	}
	return out
}

// ShopSpec is what a Shop should be.
type ShopSpec struct {
	Checkouts int    `json:"checkouts,omitempty"`
	Prices    string `json:"prices,omitempty"`
}

// ConvertTo implements conversion.Convertible.
func (s *Shop) ConvertTo(hub conversion.Hub) error {
	to := hub.(*v1.Shop)
	to.ObjectMeta, to.Spec, to.Status = s.ObjectMeta, v1.ShopSpec{Tills: s.Spec.Checkouts, Prices: s.Spec.Prices}, s.Status
	return nil
}

// ConvertFrom implements conversion.Convertible.
func (s *Shop) ConvertFrom(hub conversion.Hub) error {
	from := hub.(*v1.Shop)
	s.ObjectMeta, s.Spec, s.Status = from.ObjectMeta, ShopSpec{Checkouts: from.Spec.Tills, Prices: from.Spec.Prices}, from.Status
	return nil
}
