package main

import (
	"slices"
	"strings"
)

// blocking lists the conditions of the namespace controller that waiting alone does not clear.
var blocking = []struct{ condition, meaning string }{
	{"NamespaceDeletionDiscoveryFailure", "An API cannot be reached, so its objects cannot be deleted; repair or delete its APIService"},
	{"NamespaceDeletionGroupVersionParsingFailure", "An API has a malformed group or version"},
	{"NamespaceDeletionContentFailure", "Some content cannot be deleted"},
	{"NamespaceFinalizersRemaining", "Objects inside wait for their own finalizers"},
}

// blocker says what holds up a terminating namespace, or returns "" if it is only slow.
func (ns *namespace) blocker() string {
	var found []string
	if slices.Contains(ns.Spec.Finalizers, kubernetes) {
		for _, b := range blocking {
			if c := ns.Status.Conditions.Get(b.condition); c.Status == "True" {
				found = append(found, b.meaning+" ("+b.condition+": "+c.Message+").")
			}
		}
		return strings.Join(found, " ")
	}
	if len(ns.Spec.Finalizers) > 0 {
		found = append(found, "The namespace waits for spec.finalizers: "+strings.Join(ns.Spec.Finalizers, ", ")+".")
	}
	if len(ns.Finalizers) > 0 {
		found = append(found, "The namespace waits for metadata.finalizers, which unstick never removes: "+strings.Join(ns.Finalizers, ", ")+".")
	}
	return strings.Join(found, " ")
}

// progress describes a namespace that has no blocker.
func (ns *namespace) progress() string {
	if len(ns.Status.Conditions) == 0 {
		return "The namespace controller has not reported on the deletion yet."
	}
	text := "The deletion is taking longer than the grace period, but nothing blocks it."
	if c := ns.Status.Conditions.Get("NamespaceContentRemaining"); c.Status == "True" {
		text += " " + c.Message + "."
	}
	return text
}
