// Website runs a Deployment and a Service for each Website.
package main

import (
	"context"
	"fmt"

	"github.com/davit-run/davit/sdk"
)

// A Website runs an image behind a Service of the same name.
//
// +kubebuilder:object:root=true
// +kubebuilder:validation:XValidation:rule="self.metadata.name.matches('^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$')",message="the name must also suit a Service"
// +kubebuilder:printcolumn:name=Image,type=string,JSONPath=`.spec.image`
// +kubebuilder:printcolumn:name=Replicas,type=integer,JSONPath=`.spec.replicas`
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type website struct {
	sdk.Meta `json:"metadata"`
	Spec     struct {
		// +kubebuilder:validation:MinLength=1
		Image string `json:"image"`
		// +kubebuilder:default=1
		// +kubebuilder:validation:Minimum=0
		Replicas int32 `json:"replicas,omitempty"`
	} `json:"spec"`
	Status sdk.Status `json:"status"`
}

var (
	websites    = sdk.Kind[website]("example.davit.dev/v1", "Website")
	deployments = sdk.Kind[sdk.Object]("apps/v1", "Deployment")
	services    = sdk.Kind[sdk.Object]("v1", "Service")
)

func init() { sdk.For(websites, reconcile).Owns(deployments).Owns(services) }
func main() {}

func reconcile(ctx context.Context, w *website) (sdk.Result, error) {
	labels := sdk.Map{"example.davit.dev/website": w.Name}
	d, err := deployments.ApplyOwned(ctx, w, w.Name, sdk.Map{"spec": sdk.Map{
		"replicas": w.Spec.Replicas,
		"selector": sdk.Map{"matchLabels": labels},
		"template": sdk.Map{
			"metadata": sdk.Map{"labels": labels},
			"spec":     sdk.Map{"containers": []sdk.Map{{"name": "web", "image": w.Spec.Image}}},
		},
	}}, sdk.Fields("status"))
	if err == nil {
		_, err = services.ApplyOwned(ctx, w, w.Name, sdk.Map{"spec": sdk.Map{"selector": labels, "ports": []sdk.Map{{"port": 80}}}}, sdk.Fields("status"))
	}
	if err != nil {
		w.Status.SetCondition("Ready", false, "ApplyFailed", err.Error())
		return sdk.Done, err
	}
	up := min(d.Int("status.updatedReplicas"), d.Int("status.availableReplicas"))
	ready := d.Int("status.observedGeneration") == d.Int("metadata.generation") && up == int64(w.Spec.Replicas) && up == d.Int("status.replicas")
	w.Status.SetCondition("Ready", ready, "Rollout", fmt.Sprintf("%d of %d replicas are available", up, w.Spec.Replicas))
	return sdk.Done, nil // the status is written once, and only if it changed
}
