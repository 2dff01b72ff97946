// Upstream gives an outside host a Service's name. It shows each type of webhook: an Upstream is converted
// between two versions, its host name is lower-cased, and a duplicate is refused.
package main

import (
	"context"
	"net"
	"strconv"
	"strings"

	"github.com/davit-run/davit/sdk"
)

// An Upstream gives an outside host a Service of the same name.
//
// +kubebuilder:object:root=true
// +kubebuilder:validation:XValidation:rule="self.metadata.name.matches('^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$')",message="the name must also suit a Service"
// +kubebuilder:printcolumn:name=Address,type=string,JSONPath=`.spec.address`
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type upstreamV1 struct {
	sdk.Meta `json:"metadata"`
	Spec     struct {
		// A host name and a port, as host:port.
		// +kubebuilder:validation:MaxLength=259
		// +kubebuilder:validation:Pattern=`^[A-Za-z0-9]([-A-Za-z0-9]*[A-Za-z0-9])?(\.[A-Za-z0-9]([-A-Za-z0-9]*[A-Za-z0-9])?)*:[1-9][0-9]{0,4}$`
		Address string `json:"address"`
	} `json:"spec"`
	Status sdk.Status `json:"status"`
}

// An Upstream gives an outside host a Service of the same name.
//
// +kubebuilder:object:root=true
// +kubebuilder:storageversion
// +kubebuilder:validation:XValidation:rule="self.metadata.name.matches('^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$')",message="the name must also suit a Service"
// +kubebuilder:printcolumn:name=Host,type=string,JSONPath=`.spec.host`
// +kubebuilder:printcolumn:name=Port,type=integer,JSONPath=`.spec.port`
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type upstream struct {
	sdk.Meta `json:"metadata"`
	Spec     struct {
		// A host name. It is stored in lower case.
		// +kubebuilder:validation:MaxLength=253
		// +kubebuilder:validation:Pattern=`^[A-Za-z0-9]([-A-Za-z0-9]*[A-Za-z0-9])?(\.[A-Za-z0-9]([-A-Za-z0-9]*[A-Za-z0-9])?)*$`
		Host string `json:"host"`
		// +kubebuilder:validation:Minimum=1
		// +kubebuilder:validation:Maximum=65535
		Port int `json:"port"`
	} `json:"spec"`
	Status sdk.Status `json:"status"`
}

var (
	upstreamsV1 = sdk.Kind[upstreamV1]("example.davit.dev/v1", "Upstream")
	upstreams   = sdk.Kind[upstream]("example.davit.dev/v2", "Upstream")
	services    = sdk.Kind[sdk.Object]("v1", "Service")
)

func init() {
	sdk.Convert(upstreamsV1, upstreams, toV2, toV1)
	sdk.Mutate(upstreams, lowerHost)
	sdk.Validate(upstreams, validate)
	sdk.For(upstreams, reconcile).Owns(services)
}

func main() {}

// toV2 cannot fail, since one stored object would then break every list. A malformed address becomes the host, with no port.
func toV2(_ context.Context, from *upstreamV1, to *upstream) error {
	to.Spec.Host = from.Spec.Address
	host, text, _ := net.SplitHostPort(from.Spec.Address)
	if port, _ := strconv.Atoi(text); port > 0 {
		to.Spec.Host, to.Spec.Port = host, port
	}
	return nil
}

func toV1(_ context.Context, from *upstream, to *upstreamV1) error {
	to.Spec.Address = from.Spec.Host
	if from.Spec.Port > 0 {
		to.Spec.Address = net.JoinHostPort(from.Spec.Host, strconv.Itoa(from.Spec.Port))
	}
	return nil
}

func lowerHost(_ context.Context, u *upstream, request *sdk.Admission[upstream]) error {
	if lower := strings.ToLower(u.Spec.Host); lower != u.Spec.Host {
		request.Warn("the host %s is stored as %s", u.Spec.Host, lower)
		u.Spec.Host = lower
	}
	return nil
}

func validate(ctx context.Context, u *upstream, request *sdk.Admission[upstream]) error {
	if request.Old != nil && request.Old.sameAddress(u) {
		return nil // an object from before the webhook can still be labelled or finalized
	}
	if u.Spec.Port < 1 || u.Spec.Port > 65535 {
		return sdk.FieldError("spec.port", "must be from 1 to 65535")
	}
	// A store may not have an Upstream yet that was created a moment ago.
	for other, err := range upstreams.Each(ctx, sdk.InNamespaces(u.Namespace), sdk.Fields("spec"), sdk.Live()) {
		if err != nil {
			return err
		}
		if other.Name != u.Name && other.sameAddress(u) {
			return sdk.FieldError("spec.host", "the Upstream %s already has the address %s:%d", other.Name, u.Spec.Host, u.Spec.Port)
		}
	}
	return nil
}

func (u *upstream) sameAddress(other *upstream) bool {
	return strings.EqualFold(u.Spec.Host, other.Spec.Host) && u.Spec.Port == other.Spec.Port
}

func reconcile(ctx context.Context, u *upstream) (sdk.Result, error) {
	_, err := services.ApplyOwned(ctx, u, u.Name, sdk.Map{"spec": sdk.Map{
		"type": "ExternalName", "externalName": strings.ToLower(u.Spec.Host), "ports": []sdk.Map{{"port": u.Spec.Port}},
	}})
	if err != nil {
		u.Status.SetCondition("Ready", false, "ApplyFailed", err.Error())
		return sdk.Done, err
	}
	u.Status.SetCondition("Ready", true, "ServiceApplied", "")
	return sdk.Done, nil
}
