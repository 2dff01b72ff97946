package host

import (
	"github.com/davit-run/davit/host/internal/leader"
	"github.com/davit-run/davit/host/internal/load/leftover"
	"github.com/davit-run/davit/host/internal/load/supervisor"
	"github.com/davit-run/davit/host/internal/memory"
	"github.com/davit-run/davit/host/internal/observe/status"
)

// Status is the document that /status serves. It holds no object bodies and no config.
type Status struct {
	// Ready is what /readyz answers.
	Ready      bool       `json:"ready"`
	Leadership Leadership `json:"leadership"`
	// Errors says why the cluster, the plugin folder or the Plugin resources cannot be read.
	Errors []string `json:"errors,omitempty"`
	// Plugins has an entry for each manifest, by name. Of two with one name, its owner comes first.
	Plugins []PluginStatus `json:"plugins"`
	Stores  []StoreStatus  `json:"stores"`
	// Memory is what counts against the memory budget.
	Memory MemoryStatus `json:"memory"`
	// Removed lists the removed plugins whose finalizers are still on objects.
	Removed []RemovedPlugin `json:"removed,omitempty"`
	// Unserved lists the CRDs whose conversion points at this host, although no plugin serves it any more.
	Unserved []UnservedConversion `json:"unserved,omitempty"`
}

// The parts of Status and History.
type (
	// Leadership is the host's role and term.
	Leadership = leader.Status
	// PluginStatus describes a manifest, and the version of it that runs.
	PluginStatus = supervisor.Plugin
	// PluginState sums up a plugin in a word.
	PluginState = supervisor.State
	// ControllerStatus describes one queue of a plugin.
	ControllerStatus = status.Controller
	// WatchStatus describes one watch of a plugin.
	WatchStatus = status.Watch
	// StoreStatus describes one API watch and its objects.
	StoreStatus = status.Store
	// MemoryStatus describes the memory budget and its use.
	MemoryStatus = memory.Usage
	// PluginMemory is one plugin's part of it.
	PluginMemory = memory.PluginUsage
	// RemovedPlugin lists the objects that carry a removed plugin's finalizers.
	RemovedPlugin = supervisor.Removal
	// Leftover is such an object.
	Leftover = leftover.Object
	// HTTPCall counts the like http operations of a Reconcile.
	HTTPCall = status.HTTPCall
	// Reconcile is the record of one reconcile.
	Reconcile = status.Reconcile
	// WebhookStatus describes one webhook of a plugin.
	WebhookStatus = status.Webhook
	// Admission is the record of one request to a webhook.
	Admission = status.Admission
	// UnservedConversion names a CRD, and the plugin that converted it.
	UnservedConversion = status.UnservedConversion
)

// The states of a plugin. While it is loading, waiting or failed, an older version may still run.
const (
	PluginLoading    = supervisor.Loading    // it is being fetched, compiled or synced
	PluginWaiting    = supervisor.Waiting    // for a Secret, a required watch or its webhooks' registration; it goes on by itself
	PluginRunning    = supervisor.Running    // the declared version runs
	PluginDegraded   = supervisor.Degraded   // it runs, and at least half of its keys fail
	PluginFailed     = supervisor.Failed     // the declared version cannot be loaded
	PluginProbation  = supervisor.Probation  // the declared version runs, and may yet be rolled back
	PluginRolledBack = supervisor.RolledBack // it faulted, and the last good version has taken over
	PluginSuspended  = supervisor.Suspended  // by its manifest
	PluginConflict   = supervisor.Conflict   // another manifest has the name
)

// Status returns the host's state at this moment.
func (h *Host) Status() Status {
	s := Status{
		Ready:      h.ready() == nil,
		Leadership: h.elector.Status(),
		Errors:     h.supervisor.SourceErrors(),
		Plugins:    h.supervisor.Plugins(),
		Stores:     append([]StoreStatus{}, h.hub.Stores()...),
		Memory:     h.memory.Usage(),
		Removed:    h.supervisor.Removals(),
		Unserved:   h.registrar.Unserved(),
	}
	if err := h.contact.err(); err != nil {
		s.Errors = append(s.Errors, err.Error())
	}
	if err := h.client.Overload(); err != nil {
		s.Errors = append(s.Errors, err.Error())
	}
	return s
}

// History returns recent reconciles, oldest first. kind may be in any case, and an empty argument
// matches every key.
func (h *Host) History(kind, namespace, name string) []Reconcile {
	return h.runner.History(kind, namespace, name)
}
