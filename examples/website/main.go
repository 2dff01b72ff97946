// Website runs a Deployment and a Service for each Website.
package main

import (
	"context"
	"fmt"

	"github.com/davit-run/davit/sdk"
)

type website struct {
	sdk.Meta `json:"metadata"`
	Spec     struct {
		Image    string `json:"image"`
		Replicas int64  `json:"replicas"`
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
	ready := d.Int("status.observedGeneration") == d.Int("metadata.generation") && up == w.Spec.Replicas && up == d.Int("status.replicas")
	w.Status.SetCondition("Ready", ready, "Rollout", fmt.Sprintf("%d of %d replicas are available", up, w.Spec.Replicas))
	return sdk.Done, nil // the status is written once, and only if it changed
}
