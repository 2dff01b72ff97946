package abi

import "encoding/json"

// Request is the input of davit_reconcile.
//
// If the key has a Kind and the request has neither Object nor End, the object does not exist.
// With both, End is about an earlier object of the same name, or an earlier exit from the selector.
type Request struct {
	Controller string `json:"controller"`
	Key        Key    `json:"key"`
	// TimeoutMillis is the manifest's limit on the time of a reconcile.
	TimeoutMillis int64 `json:"timeoutMillis,omitempty"`
	// Turn counts the reconciles of a Stateful version, from 1. An instance that finds a gap has missed some.
	Turn uint64 `json:"turn,omitempty"`
	// Causes lists up to eight of the reasons for this reconcile. They are for diagnosis: a reconcile
	// must do the same whatever woke it.
	Causes []Cause `json:"causes,omitempty"`
	// End is the key's latest end in this term. It is repeated until a reconcile succeeds.
	End *End `json:"end,omitempty"`
	// Object is the current object, cut to the controller's Fields.
	Object json.RawMessage `json:"object,omitempty"`
}

// End reports that an object is no longer in a controller's watch.
type End struct {
	Reason EndReason `json:"reason"`
	// Stale says that Object may not be the object's final state, as when the watch missed the deletion.
	Stale bool `json:"stale,omitempty"`
	// Object is the last known state, cut to the controller's Fields. It is absent only with EndUnknown.
	Object json.RawMessage `json:"object,omitempty"`
}

// EndReason says how an object ended.
type EndReason string

// The ends.
const (
	EndDeleted EndReason = "deleted"
	EndLeft    EndReason = "left"    // it exists, outside the watch's scope
	EndUnknown EndReason = "unknown" // one of the two; the host may not get the object to find out
)

// Cause is one reason why a key was queued.
type Cause struct {
	Type CauseType `json:"type"`
	// Watch names the watch that woke the key, if one did.
	Watch string `json:"watch,omitempty"`
	// Key is the object of the event, or the key that called enqueue.
	Key Key `json:"key,omitzero"`
}

// CauseType is a kind of Cause. Later hosts may add more.
type CauseType string

// The causes.
const (
	CauseCreated CauseType = "created"
	CauseUpdated CauseType = "updated"
	CauseDeleted CauseType = "deleted"
	CauseStart   CauseType = "start"   // a term, a version of the plugin or a watch began
	CauseResync  CauseType = "resync"  // the controller's period passed
	CauseRequeue CauseType = "requeue" // the last Result asked for it
	CauseRetry   CauseType = "retry"   // the last reconcile failed
	CauseEnqueue CauseType = "enqueue" // a reconcile called enqueue
	CauseWatch   CauseType = "watch"   // a watch that this key registered changed its state
)

// Result is the output of davit_reconcile.
type Result struct {
	Outcome Outcome `json:"outcome"`
	// AfterMillis is the delay of OutcomeRequeue. With OutcomeRetry, it replaces the backoff.
	AfterMillis int64 `json:"afterMillis,omitempty"`
	// Message says what went wrong, for OutcomeRetry and OutcomeTerminal.
	Message string `json:"message,omitempty"`
	// Replay wakes every key of the plugin, as at the start of a term.
	Replay bool `json:"replay,omitempty"`
}

// Outcome says what happens to a key after a reconcile.
type Outcome string

// The outcomes. The first two are successes.
const (
	OutcomeDone     Outcome = "done"
	OutcomeRequeue  Outcome = "requeue"  // run again after a time
	OutcomeRetry    Outcome = "retry"    // failed: run again with backoff
	OutcomeTerminal Outcome = "terminal" // failed: run again only when something wakes the key
)
