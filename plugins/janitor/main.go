// Janitor deletes objects that are older than their annotation janitor.davit.dev/ttl, or past janitor.davit.dev/expires.
//
// The controller "policies" turns each CleanupPolicy into watches, which feed the controller
// "objects" with objects of any kind.
package main

import "github.com/davit-run/davit/sdk"

const (
	objectsController = "objects"
	kindIndex         = "kind"
)

func init() {
	specChanges := sdk.Changes("metadata.generation")
	sdk.For(policies, reconcilePolicy).Named("policies")
	// An edit to a policy, such as the end of a dry run, wakes the objects that consulted the policies.
	sdk.ForAny(objectsController, reconcileObject).Watches(rules, sdk.WakeReaders(), specChanges, sdk.Index(kindIndex, "spec.resources[*].kind"))
}

func main() {}
