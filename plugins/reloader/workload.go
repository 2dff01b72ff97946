package main

import (
	"encoding/json"
	"time"

	"github.com/davit-run/davit/sdk"
)

// workload is a Deployment, a StatefulSet or a DaemonSet.
type workload struct {
	Metadata struct {
		Namespace  string `json:"namespace"`
		UID        string `json:"uid"`
		Generation int64  `json:"generation"`
		Labels     struct {
			Enabled string `json:"reloader.davit.dev/enabled"`
		} `json:"labels"`
		Annotations struct {
			Seen  string `json:"reloader.davit.dev/seen,omitempty"`
			State string `json:"reloader.davit.dev/state,omitempty"`
		} `json:"annotations"`
	} `json:"metadata"`
	Spec struct {
		Replicas       int  `json:"replicas"`
		Paused         bool `json:"paused"`
		UpdateStrategy struct {
			Type          string `json:"type"`
			RollingUpdate struct {
				Partition int `json:"partition"`
			} `json:"rollingUpdate"`
		} `json:"updateStrategy"`
		Template struct {
			Metadata struct {
				Annotations struct {
					RestartedAt string `json:"reloader.davit.dev/restartedAt,omitempty"`
				} `json:"annotations"`
			} `json:"metadata"`
			Spec podSpec `json:"spec"`
		} `json:"template"`
	} `json:"spec"`
	Status struct {
		ObservedGeneration int64 `json:"observedGeneration"`
		Replicas           int   `json:"replicas"`
		UpdatedReplicas    int   `json:"updatedReplicas"`
		// A DaemonSet has these in their place.
		Desired int `json:"desiredNumberScheduled"`
		Updated int `json:"updatedNumberScheduled"`
	} `json:"status"`
}

func workloads(kind string) sdk.Client[workload] { return sdk.Kind[workload]("apps/v1", kind) }

// rolledOut reports whether every Pod is of the current template.
func (w *workload) rolledOut() bool {
	s := w.Status
	return s.ObservedGeneration >= w.Metadata.Generation && s.UpdatedReplicas >= max(s.Replicas, w.Spec.Replicas) && s.Updated >= s.Desired
}

// obstacle says what in the spec keeps old Pods running, if anything does.
func (w *workload) obstacle() string {
	switch strategy := w.Spec.UpdateStrategy; {
	case w.Spec.Paused:
		return "it is paused; resume it"
	case strategy.Type == "OnDelete":
		return "its updateStrategy is OnDelete; delete them"
	case strategy.RollingUpdate.Partition > 0:
		return "its updateStrategy has a partition; lower that"
	}
	return ""
}

// state is the value of the annotation of that name. It is on the workload so that it outlasts a term.
type state struct {
	// UID tells a state that was copied from another workload.
	UID string `json:"uid"`
	// Restarted is the time of the last restart. Attempt counts from 1, and is 0 once its rollout needs no more checks.
	Restarted time.Time `json:"restarted,omitzero"`
	Attempt   int       `json:"attempt,omitempty"`
	Change    change    `json:"change,omitzero"`
}

// change is one that waits for its restart.
type change struct {
	// Noticed is when it was first seen, and Checked when its references were last found at new Versions.
	Noticed  time.Time `json:"noticed"`
	Checked  time.Time `json:"checked"`
	Versions string    `json:"versions"`
	Cause    string    `json:"cause"`
}

// state returns an empty one in place of one that is damaged, or whose times would hold restarts back for long.
func (w *workload) state() (s state) {
	err, future := json.Unmarshal([]byte(w.Metadata.Annotations.State), &s), sdk.Now().Add(time.Minute)
	if err != nil || s.UID != w.Metadata.UID || s.Restarted.After(future) || s.Change.Checked.After(future) {
		return state{}
	}
	return s
}

func (w *workload) setState(s state) {
	w.Metadata.Annotations.State = ""
	if s != (state{UID: s.UID}) {
		s.UID = w.Metadata.UID
		text, _ := json.Marshal(s) // nothing in it can fail
		w.Metadata.Annotations.State = string(text)
	}
}

// restart changes the Pod template, which the workload's own controller then rolls out.
func (w *workload) restart(s *state, attempt int) {
	s.Restarted, s.Attempt = sdk.Now().UTC(), attempt
	w.Spec.Template.Metadata.Annotations.RestartedAt = s.Restarted.Format(time.RFC3339Nano)
}
