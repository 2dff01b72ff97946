package sdk

import (
	"slices"
	"time"
)

// Status is the usual start of a status. Use it as the "status" field of a struct, or embed it there.
//
// It declares that the controller owns the status: ObservedGeneration is set for you after a
// reconcile that succeeds or sets a condition. To read another controller's status, use [Conditions].
type Status struct {
	ObservedGeneration int64      `json:"observedGeneration,omitempty"`
	Conditions         Conditions `json:"conditions,omitempty"`

	generation int64    // of the object that holds it
	touched    []string // the types given to SetCondition
}

// ownStatus finds a Status through any embedding.
type ownStatus interface{ own() *Status }

func (s *Status) own() *Status { return s }

// observe records, in the conditions that were set, the generation that the reconcile acted on.
func (s *Status) observe(generation int64) {
	for i, c := range s.Conditions {
		if slices.Contains(s.touched, c.Type) {
			s.Conditions[i].ObservedGeneration = generation
		}
	}
}

// maxConditionMessage is the limit in the usual schema of a condition.
const maxConditionMessage = 32768

// SetCondition adds or changes a condition. reason is one CamelCase word, and message is cut at
// 32 KiB. The time of the last transition moves only if the truth changes, so setting the same
// condition again writes nothing.
func (s *Status) SetCondition(conditionType string, isTrue bool, reason, message string) {
	status := "False"
	if isTrue {
		status = "True"
	}
	s.set(Condition{Type: conditionType, Status: status, Reason: reason, Message: message})
}

// SetConditionUnknown is [Status.SetCondition] for a condition whose truth cannot be told.
func (s *Status) SetConditionUnknown(conditionType, reason, message string) {
	s.set(Condition{Type: conditionType, Status: "Unknown", Reason: reason, Message: message})
}

func (s *Status) set(next Condition) {
	s.touched = append(s.touched, next.Type)
	next.Message, next.ObservedGeneration = clip(next.Message, maxConditionMessage), s.generation
	i := s.Conditions.index(next.Type)
	if i < 0 {
		i, s.Conditions = len(s.Conditions), append(s.Conditions, Condition{})
	}
	next.LastTransitionTime = s.Conditions[i].LastTransitionTime
	if s.Conditions[i].Status != next.Status {
		next.LastTransitionTime = Now().UTC().Truncate(time.Second)
	}
	s.Conditions[i] = next
}

// RemoveCondition removes a condition, if it is there.
func (s *Status) RemoveCondition(conditionType string) {
	if i := s.Conditions.index(conditionType); i >= 0 {
		s.Conditions = slices.Delete(s.Conditions, i, i+1)
	}
}

// Condition is an item of status.conditions.
type Condition struct {
	Type string `json:"type"`
	// Status is True, False or Unknown.
	Status             string    `json:"status"`
	Reason             string    `json:"reason,omitempty"`
	Message            string    `json:"message"`
	ObservedGeneration int64     `json:"observedGeneration,omitempty"`
	LastTransitionTime time.Time `json:"lastTransitionTime,omitzero"`
}

// Conditions is the list status.conditions.
type Conditions []Condition

// Get returns the condition of a type, or the zero Condition.
func (c Conditions) Get(conditionType string) Condition {
	if i := c.index(conditionType); i >= 0 {
		return c[i]
	}
	return Condition{}
}

// IsTrue reports whether the condition of a type is there and True.
func (c Conditions) IsTrue(conditionType string) bool { return c.Get(conditionType).Status == "True" }

func (c Conditions) index(conditionType string) int {
	return slices.IndexFunc(c, func(item Condition) bool { return item.Type == conditionType })
}
