package main

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

var websiteKind = schema.GroupVersionKind{Group: "example.davit.dev", Version: "v1", Kind: "Website"}

type website struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Image    string `json:"image"`
		Replicas int32  `json:"replicas"`
	} `json:"spec"`
	Status struct {
		ObservedGeneration int64              `json:"observedGeneration,omitempty"`
		Conditions         []metav1.Condition `json:"conditions,omitempty"`
	} `json:"status"`
}

type websiteList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []website `json:"items"`
}

func addWebsiteTypes(s *runtime.Scheme) {
	s.AddKnownTypeWithName(websiteKind, &website{})
	s.AddKnownTypeWithName(websiteKind.GroupVersion().WithKind("WebsiteList"), &websiteList{})
	metav1.AddToGroupVersion(s, websiteKind.GroupVersion())
}

func (w *website) clone() *website {
	c := *w
	w.DeepCopyInto(&c.ObjectMeta)
	c.Status.Conditions = slices.Clone(w.Status.Conditions)
	return &c
}

func (w *website) DeepCopyObject() runtime.Object { return w.clone() }

func (l *websiteList) DeepCopyObject() runtime.Object {
	c := &websiteList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for i := range l.Items {
		c.Items = append(c.Items, *l.Items[i].clone())
	}
	return c
}
