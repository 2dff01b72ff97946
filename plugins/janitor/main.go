// Janitor deletes objects that are older than their janitor.davit.dev/ttl annotation.
//
// The controller "policies" turns each CleanupPolicy into watches, which feed the controller
// "objects" with objects of any kind.
package main

import "github.com/davit-run/davit/sdk"

const objectsController = "objects"

func init() {
	specChanges := sdk.Changes("metadata.generation")
	sdk.For(policies, reconcilePolicy).Named("policies")
	// An edit to a policy, such as the end of a dry run, wakes the objects that consulted the policies.
	sdk.ForAny(objectsController, reconcileObject).Watches(rules, sdk.WakeReaders(), specChanges)
}

func main() {}
