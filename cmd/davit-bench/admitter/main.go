// Admitter is the benchmark's pair of Pod webhooks on Davit. One sets the version label to the tag of the first
// container's image, and one refuses the tag latest, as ../baseline/webhooks.go does on controller-runtime.
package main

import (
	"context"
	"strings"

	"github.com/davit-run/davit/sdk"
)

type pod struct {
	sdk.Meta `json:"metadata"`
	Spec     struct {
		Containers []struct {
			Image string `json:"image"`
		} `json:"containers"`
	} `json:"spec"`
}

func init() {
	pods := sdk.Kind[pod]("v1", "Pod")
	sdk.Mutate(pods, label).On(sdk.Creating)
	sdk.Validate(pods, refuseLatest).On(sdk.Creating)
}

func main() {}

func label(_ context.Context, p *pod, _ *sdk.Admission[pod]) error {
	image := p.Spec.Containers[0].Image
	p.SetLabel("app.kubernetes.io/version", image[strings.LastIndexByte(image, ':')+1:])
	return nil
}

func refuseLatest(_ context.Context, p *pod, _ *sdk.Admission[pod]) error {
	if strings.HasSuffix(p.Spec.Containers[0].Image, ":latest") {
		return sdk.FieldError("spec.containers[0].image", "must name a version")
	}
	return nil
}
