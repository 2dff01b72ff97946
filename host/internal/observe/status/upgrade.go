package status

import "github.com/davit-run/davit/abi"

// Outcome is where a version stands in its probation.
type Outcome string

// The outcomes. The last two are final.
const (
	OnProbation Outcome = "OnProbation"
	Passed      Outcome = "Passed"
	Rejected    Outcome = "Rejected"
)

// Upgrade is the record of a version's probation, which replicas share. It is written by merge patch, so no field is left out.
type Upgrade struct {
	// Version is a hash of the manifest, and Digest is the module's.
	Version string  `json:"version"`
	Digest  string  `json:"digest"`
	Outcome Outcome `json:"outcome"`
	Reason  string  `json:"reason"`
	// Keys are those by which it is being judged. They are nil until they have been chosen, and after the outcome.
	Keys []ControllerKey `json:"keys"`
}

// ControllerKey is a key of a controller.
type ControllerKey struct {
	Controller string  `json:"controller"`
	Key        abi.Key `json:"key"`
}
