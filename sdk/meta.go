package sdk

import (
	"time"

	"github.com/davit-run/davit/abi"
)

// Key names an object, and is the unit of work of a controller. A key with no Kind names no object.
type Key = abi.Key

// Map is a JSON object written as a Go literal, for the body of a write.
type Map = map[string]any

// Meta is an object's metadata. Embed it with a tag:
//
//	type Website struct {
//		sdk.Meta `json:"metadata"`
//	}
type Meta struct {
	Name              string            `json:"name,omitempty"`
	GenerateName      string            `json:"generateName,omitempty"`
	Namespace         string            `json:"namespace,omitempty"`
	UID               string            `json:"uid,omitempty"`
	ResourceVersion   string            `json:"resourceVersion,omitempty"`
	Generation        int64             `json:"generation,omitempty"`
	CreationTimestamp time.Time         `json:"creationTimestamp,omitzero"`
	DeletionTimestamp time.Time         `json:"deletionTimestamp,omitzero"`
	Labels            map[string]string `json:"labels,omitempty"`
	Annotations       map[string]string `json:"annotations,omitempty"`
	Finalizers        []string          `json:"finalizers,omitempty"`
	OwnerReferences   []OwnerReference  `json:"ownerReferences,omitempty"`
}

// Terminating reports whether the object is being deleted.
func (m *Meta) Terminating() bool { return !m.DeletionTimestamp.IsZero() }

// SetLabel sets a label, making the map if need be.
func (m *Meta) SetLabel(key, value string) { m.Labels = with(m.Labels, key, value) }

// SetAnnotation sets an annotation, making the map if need be.
func (m *Meta) SetAnnotation(key, value string) { m.Annotations = with(m.Annotations, key, value) }

func with(m map[string]string, key, value string) map[string]string {
	if m == nil {
		m = map[string]string{}
	}
	m[key] = value
	return m
}

// OwnerReference is an item of metadata.ownerReferences.
type OwnerReference struct {
	APIVersion         string `json:"apiVersion"`
	Kind               string `json:"kind"`
	Name               string `json:"name"`
	UID                string `json:"uid"`
	Controller         bool   `json:"controller,omitempty"`
	BlockOwnerDeletion bool   `json:"blockOwnerDeletion,omitempty"`
}
