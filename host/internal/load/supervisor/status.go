package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/api/backoff"
	"github.com/davit-run/davit/host/internal/load/source"
	"github.com/davit-run/davit/host/internal/observe/status"
)

// State sums up a plugin in a word.
type State string

// The states. In Loading, Waiting and Failed, an older version may still run.
const (
	Loading    State = "Loading"    // it is being fetched, compiled or synced
	Waiting    State = "Waiting"    // for a Secret, a required watch or its webhooks' registration; it goes on by itself
	Running    State = "Running"    // the declared version runs
	Degraded   State = "Degraded"   // it runs, and at least half of its keys fail
	Failed     State = "Failed"     // the declared version cannot be loaded
	Probation  State = "Probation"  // the declared version runs, and may yet be rolled back
	RolledBack State = "RolledBack" // it faulted, and the last good version has taken over
	Suspended  State = "Suspended"  // by its manifest
	Conflict   State = "Conflict"   // another manifest has the name
)

// Plugin is the status of one manifest.
type Plugin struct {
	// Name is empty for a manifest so broken that it has none.
	Name string `json:"name"`
	// Source is the manifest's file, or plugins.davit.dev/NAME.
	Source string `json:"source"`
	State  State  `json:"state"`
	// Error says why the declared version is not loaded.
	Error string `json:"error,omitempty"`
	// Message explains any state but Running and Suspended.
	Message string `json:"message,omitempty"`

	// Loads counts the versions that have run since the plugin was added.
	Loads uint64 `json:"loads"`
	// Loaded, Image and Running describe the version that runs, and are zero if none does.
	Loaded time.Time `json:"loaded,omitzero"`
	Image  string    `json:"image,omitempty"`
	status.Running

	declared         source.Declaration
	working, removed bool
	upgrade          status.Upgrade
	good             *version
}

// Plugins returns the status of every manifest by name, the owner of a name first.
func (s *Supervisor) Plugins() []Plugin {
	s.mu.Lock()
	defer s.mu.Unlock()
	list := []Plugin{}
	for _, p := range s.plugins {
		if !p.removed || p.working {
			list = append(list, p.status())
		}
	}
	for _, declared := range s.rejected {
		state := Conflict
		if declared.Name == "" {
			state = Failed
		}
		list = append(list, Plugin{Name: declared.Name, Source: declared.File, State: state, Error: declared.Err.Error(), Message: declared.Err.Error(), declared: declared})
	}
	slices.SortStableFunc(list, func(a, b Plugin) int { return cmp.Compare(a.Name, b.Name) })
	return list
}

func (p *plugin) status() Plugin {
	running, _ := p.s.opts.Runner.Plugin(p.name)
	return p.statusWith(running)
}

// statusWith decides the plugin's state, given what the runner says of it.
func (p *plugin) statusWith(running status.Running) Plugin {
	st := Plugin{Name: p.name, Source: p.declared.File, Loads: p.loads, Running: running, declared: p.declared, working: p.working, removed: p.removed}
	st.upgrade, st.good = p.upgrade, p.good
	if p.running != nil {
		st.Loaded, st.Image = p.running.loaded, p.running.image
	}
	switch {
	case p.removed:
		st.State, st.Message = Loading, "being removed"
	case p.upgrade.Outcome == status.Rejected:
		st.State, st.Error = RolledBack, "the declared version was rolled back, since "+p.upgrade.Reason
		st.Message = st.Error
	case p.problem != nil:
		st.State, st.Error, st.Message = Failed, p.problem.Error(), p.problem.Error()
		if p.awaitsSecret {
			st.State = Waiting
		}
	case st.WebhookProblem != "" && (st.Warm || p.working) && len(st.Pending) == 0:
		st.State, st.Message = Waiting, "webhooks: "+st.WebhookProblem
	case p.working:
		st.State, st.Message = syncState(st.Pending, "fetching, compiling and syncing")
	case p.declared.Spec.Suspend:
		st.State = Suspended
	case !st.Warm:
		st.State, st.Message = syncState(st.Watches, "syncing watches")
	case p.upgrade.Outcome == status.OnProbation:
		st.State, st.Message = Probation, "the new version runs, and is rolled back if it faults"
	case st.Degraded != "":
		st.State, st.Message = Degraded, st.Degraded
	default:
		st.State = Running
	}
	if st.Error != "" && p.restoreProblem != nil {
		st.Message += "; the last good version cannot be loaded either: " + p.restoreProblem.Error()
	}
	return st
}

// syncState is Waiting only when no required watch is still making progress.
func syncState(watches []status.Watch, loading string) (State, string) {
	state, message := Loading, loading
	for _, w := range slices.Backward(watches) {
		switch {
		case w.Optional || w.Runtime:
		case w.State == abi.StateSyncing:
			return Loading, loading
		case w.State == abi.StateWaiting:
			state, message = Waiting, fmt.Sprintf("watch %s: %s", w.Name, w.Message)
		}
	}
	return state, message
}

// Removals returns the removed plugins that there is something to report about.
func (s *Supervisor) Removals() (list []Removal) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(s.plugins)) {
		if removal := s.plugins[name].removal; removal != nil {
			list = append(list, *removal)
		}
	}
	return list
}

// SourceErrors says which sources cannot be read, and why.
func (s *Supervisor) SourceErrors() (list []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, snapshot := range s.sources {
		if snapshot != nil && snapshot.Err != nil {
			list = append(list, snapshot.Err.Error())
		}
	}
	return list
}

func (s *Supervisor) sourcesRead() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if slices.Contains(s.sources[:], nil) {
		return errors.New("the manifests have not been read yet")
	}
	return nil
}

// Warm returns nil if no plugin is still loading. One that has failed or waits does not count.
func (s *Supervisor) Warm() error {
	if err := s.sourcesRead(); err != nil {
		return err
	}
	for _, p := range s.Plugins() {
		loading := p.State == Loading || p.State == RolledBack && p.working && p.Message == p.Error
		// Its lists may need its own conversion, and a Service sends requests only to a host that is ready.
		if loading && !s.opts.Runner.Converts(p.Name) {
			return fmt.Errorf("plugin %s is loading", p.Name)
		}
	}
	return nil
}

// WaitLoaded waits until the runner has every version that is declared now. It fails at once if one
// cannot be loaded.
func (s *Supervisor) WaitLoaded(ctx context.Context) error {
	if s.folder != nil {
		if err := s.folder.Sync(ctx); err != nil {
			return err
		}
	}
	for {
		pending := s.sourcesRead()
		for _, p := range s.Plugins() {
			if p.State == Failed || p.State == Conflict || p.State == RolledBack {
				return errors.New(p.Error)
			} else if p.working || p.Error != "" {
				pending = fmt.Errorf("plugin %s: %s", p.Name, p.Message)
			}
		}
		if pending == nil {
			return nil
		}
		if !backoff.Sleep(ctx, 5*time.Millisecond) {
			return fmt.Errorf("waiting for plugins to load: %w: %w", pending, ctx.Err())
		}
	}
}
