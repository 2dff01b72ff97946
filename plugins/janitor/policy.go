package main

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/davit-run/davit/sdk"
)

type resource struct {
	// +kubebuilder:validation:MaxLength=317
	// +kubebuilder:validation:Pattern=`^([a-z0-9.-]+/)?[a-z0-9-]+$`
	APIVersion string `json:"apiVersion"`
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[A-Za-z][A-Za-z0-9-]*$`
	Kind string `json:"kind"`
}

// rule is a CleanupPolicy without its status.
type rule struct {
	Metadata struct {
		Name              string `json:"name"`
		Generation        int64  `json:"generation"`
		DeletionTimestamp string `json:"deletionTimestamp"`
	} `json:"metadata"`
	Spec struct {
		// The kinds to clean up. The plugin's manifest must allow list, watch and delete on each.
		// +kubebuilder:validation:MinItems=1
		// +kubebuilder:validation:MaxItems=64
		// +listType=map
		// +listMapKey=apiVersion
		// +listMapKey=kind
		Resources []resource `json:"resources"`
		// Only objects in these namespaces, so none of a cluster-scoped kind. Leave it out for all.
		// +kubebuilder:validation:MinItems=1
		// +kubebuilder:validation:MaxItems=64
		// +kubebuilder:validation:items:MaxLength=63
		// +kubebuilder:validation:items:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
		// +listType=set
		Namespaces []string `json:"namespaces,omitempty"`
		// Only objects with these labels.
		// +structType=atomic
		Selector selector `json:"selector,omitzero"`
		// Record an Event on each expired object and delete nothing. Another policy may still delete it.
		DryRun bool `json:"dryRun,omitempty"`
	} `json:"spec"`
}

// A CleanupPolicy has objects deleted once they are older than their janitor.davit.dev/ttl annotation.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Dry run",type=boolean,JSONPath=`.spec.dryRun`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type policy struct {
	rule
	Status struct {
		sdk.Status
		Resources []resourceState `json:"resources,omitempty"`
	} `json:"status"`
}

type resourceState struct {
	resource
	// +kubebuilder:validation:Enum=Watching;Syncing;Waiting;Refused
	State   string `json:"state"`
	Reason  string `json:"reason,omitempty"`
	Message string `json:"message,omitempty"`
}

// The states of a kind.
const (
	watching = "Watching"
	syncing  = "Syncing"
	waiting  = "Waiting" // it starts by itself when it can
	refused  = "Refused" // the policy or the manifest must change
)

var (
	policies = sdk.Kind[policy]("janitor.davit.dev/v1alpha1", "CleanupPolicy")
	rules    = sdk.Kind[rule]("janitor.davit.dev/v1alpha1", "CleanupPolicy")
)

// reconcilePolicy registers the policy's watches. Those that it no longer registers end by
// themselves, also when the policy is deleted.
func reconcilePolicy(ctx context.Context, p *policy) (sdk.Result, error) {
	labels, err := p.Spec.Selector.format()
	if err != nil {
		p.Status.Resources = nil
		p.Status.SetCondition("Ready", false, "InvalidSelector", "spec.selector: "+err.Error())
		return sdk.Done, nil
	}
	result := sdk.Done
	var states []resourceState
	var behind []string
	for _, r := range p.Spec.Resources {
		watch, err := sdk.Kind[object](r.APIVersion, r.Kind).Watch(ctx, r.APIVersion+"/"+r.Kind, sdk.WakeSelf(),
			sdk.InController(objectsController), sdk.MetadataOnly(), sdk.InNamespaces(p.Spec.Namespaces...),
			sdk.LabelSelector(labels), sdk.Changes("metadata.labels",
				sdk.Path("metadata", "annotations", ttlAnnotation), sdk.Path("metadata", "annotations", expiresAnnotation)))
		state := resourceState{r, waiting, string(watch.Reason), watch.Message}
		var refusal *sdk.Error
		switch {
		case errors.As(err, &refusal) && !errors.Is(err, sdk.ErrTermEnded):
			state = resourceState{r, refused, string(refusal.Code), refusal.Message}
			if !errors.Is(err, sdk.ErrDenied) && !errors.Is(err, sdk.ErrInvalid) {
				state.State, result = waiting, sdk.RequeueAfter(30*time.Second) // such as the limit on stores
			}
		case err != nil:
			return sdk.Done, err
		case watch.State == sdk.Synced:
			state.State = watching
		case watch.State == sdk.Syncing:
			state = p.whileSyncing(r)
		}
		states = append(states, state)
		if state.State != watching {
			behind = append(behind, r.Kind+" is "+state.State)
		}
	}
	p.Status.Resources = states
	if behind != nil {
		p.Status.SetCondition("Ready", false, "NotWatching", strings.Join(behind, ", ")+": see status.resources")
	} else {
		p.Status.SetCondition("Ready", true, watching, "Every kind is watched")
	}
	return result, nil
}

// whileSyncing returns the state to report for a watch that is starting. Each term starts the watches again,
// which is no news, so what was reported for this spec stands until the watch says otherwise.
func (p *policy) whileSyncing(r resource) resourceState {
	i := slices.IndexFunc(p.Status.Resources, func(s resourceState) bool { return s.resource == r })
	if i < 0 || p.Status.ObservedGeneration != p.Metadata.Generation {
		return resourceState{resource: r, State: syncing}
	}
	return p.Status.Resources[i]
}

// covers reports whether the policy applies to an object now. Having been woken by its watch proves
// nothing: the policy may have changed since.
func (r *rule) covers(key sdk.Key, labels map[string]string) bool {
	return r.Metadata.DeletionTimestamp == "" &&
		slices.Contains(r.Spec.Resources, resource{key.APIVersion, key.Kind}) &&
		(len(r.Spec.Namespaces) == 0 || key.Namespace != "" && slices.Contains(r.Spec.Namespaces, key.Namespace)) &&
		r.Spec.Selector.matches(labels)
}
