package supervisor

import (
	"maps"
	"slices"

	"github.com/davit-run/davit/host/internal/leader"
	"github.com/davit-run/davit/host/internal/load/source"
	"github.com/davit-run/davit/host/internal/observe/status"
)

// ForElection tells the election what this replica runs. A plugin runs from when its watches are first
// synced, and goes on counting through an upgrade, a failed one, or an outage of the API server.
func (s *Supervisor) ForElection() (plugins leader.Plugins) {
	s.mu.Lock()
	defer s.mu.Unlock()
	plugins.Incomplete = slices.ContainsFunc(s.sources[:], func(snapshot *source.Snapshot) bool { return snapshot == nil || snapshot.Err != nil }) ||
		slices.ContainsFunc(s.rejected, func(d source.Declaration) bool { return d.Name == "" })
	plugins.Upgrades = map[string]status.Upgrade{}
	for _, name := range slices.Sorted(maps.Keys(s.plugins)) {
		p := s.plugins[name]
		if p.removed || p.declared.Spec.Suspend && len(p.declared.Spec.Webhooks) == 0 {
			continue
		}
		if p.declared.Resource == nil && p.upgrade.Outcome != "" {
			plugins.Upgrades[name] = p.upgrade
		}
		var st Plugin
		if !p.synced {
			st = p.status()
			p.synced = p.running != nil && st.Warm
		}
		switch {
		case p.synced:
			plugins.Running = append(plugins.Running, name)
		case st.State == Failed || st.State == Waiting || st.State == RolledBack:
			plugins.Failed = append(plugins.Failed, name)
		default:
			plugins.Loading = append(plugins.Loading, name)
		}
	}
	return plugins
}
