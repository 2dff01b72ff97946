// +groupName=example.com
// +versionName=v1alpha1
package api

import "github.com/davit-run/davit/sdk"

// +kubebuilder:validation:Enum=Hot;Cold
type Tier string

// +kubebuilder:object:root=true
type Policy struct {
	sdk.Meta `json:"metadata"`
}

// +kubebuilder:object:root=true
type PolicyList struct {
	Items []Policy `json:"items"`
}
