// Package v1 is the version in which Shops are stored.
package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is that of the types.
var GroupVersion = schema.GroupVersion{Group: "test.davit.dev", Version: "v1"}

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
	Spec              ShopSpec   `json:"spec"`
	Status            ShopStatus `json:"status,omitzero"`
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
	Tills int `json:"tills,omitempty"`
	// Prices names a Secret, whose key "currency" the status shows.
	Prices string `json:"prices,omitempty"`
}

// ShopStatus is what a Shop is.
type ShopStatus struct {
	Tills    int    `json:"tills,omitempty"`
	Currency string `json:"currency,omitempty"`
	// Region is a label of the Shop's namespace.
	Region string `json:"region,omitempty"`
}

// Hub marks the version to and from which the others convert.
func (*Shop) Hub() {}
