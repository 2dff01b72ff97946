package main

import (
	"encoding/json"
	"time"

	"github.com/davit-run/davit/sdk"

	"example.com/rich/api"
)

const group = "example.com"

// An old backup.
//
// +kubebuilder:object:root=true
// +kubebuilder:deprecatedversion
type backupV1 struct {
	sdk.Meta `json:"metadata"`
}

// +kubebuilder:storageversion
// +kubebuilder:resource:scope=Cluster,shortName=bk
// +kubebuilder:printcolumn:name=Every,type=string,JSONPath=`.spec.every`
type backup struct {
	sdk.Meta `json:"metadata"`
	// +kubebuilder:validation:XValidation:rule="self.keep > 0",message="keep one"
	Spec struct {
		// How often.
		// +kubebuilder:default="1h"
		Every sdk.Duration `json:"every,omitzero"`
		// +kubebuilder:validation:Minimum=1
		Keep    int32 `json:"keep"`
		Targets []struct {
			// +kubebuilder:validation:MaxLength=9
			Name string `json:"name"`
		} `json:"targets,omitempty"`
		Window *struct {
			From time.Time `json:"from"`
		} `json:"window,omitempty"`
		ByZone map[string]struct {
			Share float64 `json:"share"`
		} `json:"byZone,omitempty"`
		Tier     api.Tier        `json:"tier,omitempty"`
		Values   map[string]any  `json:"values,omitempty"`
		Template sdk.Map         `json:"template,omitempty"`
		Raw      json.RawMessage `json:"raw,omitempty"`
		cached   bool
	} `json:"spec"`
	Status struct {
		sdk.Status
		Last time.Time `json:"last,omitzero"`
	} `json:"status"`
}

// view only reads a kind.
type view struct {
	Done chan struct{} `json:"done"`
}

var (
	_ = sdk.Kind[backup](group+"/v2", "Backup")
	_ = sdk.Kind[view](group+"/v2", "Backup")
)

func init() { _ = sdk.Kind[backupV1](group+"/v1", "Backup") }
func main() {}
