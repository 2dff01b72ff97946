// Package supervisor turns what the sources declare into running plugins. It decides which claim
// owns a name, fetches and compiles each new version beside the old one, and hands it to the runner.
//
// Each plugin has its own goroutine, so one that is slow or broken holds up no other.
package supervisor

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/davit-run/davit/host/internal/api/kube"
	"github.com/davit-run/davit/host/internal/load/oci"
	"github.com/davit-run/davit/host/internal/load/source"
	"github.com/davit-run/davit/host/internal/reconcile/runner"
	"github.com/davit-run/davit/host/internal/wasm/engine"
)

// Options configures a Supervisor.
type Options struct {
	REST   *rest.Config
	Client *kube.Client
	Log    *slog.Logger
	Engine *engine.Engine
	Runner *runner.Runner
	Images *oci.Cache
	// Connected is closed once the API server has answered. Until then modules are only compiled.
	Connected <-chan struct{}

	// Folder is the plugin folder, or "". Resources turns on Plugin resources. Selector narrows both.
	Folder    string
	Resources bool
	Selector  labels.Selector
	// Native holds guests that stand in for the modules of plugins, by name. The caller closes them.
	Native map[string]engine.Guest
}

// The sources, in the order in which they get a name that nobody owns yet.
const (
	fromFolder = iota
	fromResources
	sourceCount
)

// Supervisor is safe for concurrent use.
type Supervisor struct {
	opts      Options
	client    dynamic.Interface
	folder    *source.Folder
	compiling chan struct{} // bounds the modules that are in memory at once
	tasks     sync.WaitGroup

	mu       sync.Mutex
	sources  [sourceCount]*source.Snapshot // nil until first read
	plugins  map[string]*plugin
	rejected []source.Claim // those with no name, or a name that another owns; Err says which
}

// New does no I/O.
func New(opts Options) (*Supervisor, error) {
	client, err := dynamic.NewForConfig(opts.REST)
	if err != nil {
		return nil, err
	}
	s := &Supervisor{opts: opts, client: client, plugins: map[string]*plugin{}}
	s.compiling = make(chan struct{}, min(max(2, runtime.GOMAXPROCS(0)/2), 4))
	if opts.Folder != "" {
		s.folder = source.NewFolder(opts.Folder, opts.Selector, opts.Log)
	} else {
		s.sources[fromFolder] = &source.Snapshot{}
	}
	if !opts.Resources {
		s.sources[fromResources] = &source.Snapshot{}
	}
	return s, nil
}

// Run follows the sources until ctx ends. Plugins that are loaded by then stay with the runner.
func (s *Supervisor) Run(ctx context.Context) {
	defer s.tasks.Wait()
	if s.folder != nil {
		s.tasks.Go(func() {
			s.folder.Run(ctx, func(snapshot source.Snapshot) { s.update(ctx, fromFolder, snapshot) })
		})
		// Reading the folder first makes every replica settle a contested name the same way.
		_ = s.folder.Sync(ctx)
	}
	if s.opts.Resources && s.awaitCluster(ctx) {
		source.FollowResources(ctx, s.client, s.opts.Selector, func(snapshot source.Snapshot) { s.update(ctx, fromResources, snapshot) })
	}
	<-ctx.Done()
}

func (s *Supervisor) awaitCluster(ctx context.Context) bool {
	select {
	case <-s.opts.Connected:
		return true
	case <-ctx.Done():
		return false
	}
}

// update takes in a source's snapshot, and starts whatever work follows from it.
func (s *Supervisor) update(ctx context.Context, from int, snapshot source.Snapshot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if old := s.sources[from]; snapshot.Err != nil && (old == nil || old.Err == nil) {
		s.opts.Log.Warn("cannot read a source of plugins; those that run carry on", "error", snapshot.Err)
	}
	s.sources[from] = &snapshot

	owners, rejected := s.settleNames()
	for _, claim := range rejected {
		if !slices.ContainsFunc(s.rejected, claim.Same) {
			s.opts.Log.Error("manifest is not used", "error", claim.Err)
		}
	}
	s.rejected = rejected
	for name, claim := range owners {
		if s.plugins[name] == nil {
			s.plugins[name] = &plugin{s: s, name: name, log: s.opts.Log.With("plugin", name), work: relay{owner: &s.tasks}}
		}
		s.plugins[name].declare(ctx, claim)
	}
	for name, p := range s.plugins {
		if _, claimed := owners[name]; !claimed && !p.withdrawn {
			p.withdraw(ctx)
		}
	}
}

// settleNames gives each name to one claim: that of the running plugin, or else the first that is valid.
func (s *Supervisor) settleNames() (owners map[string]source.Claim, rejected []source.Claim) {
	rank := func(c source.Claim) int {
		switch p := s.plugins[c.Name]; {
		case p != nil && !p.withdrawn && p.claim.File == c.File && (c.Err == nil || p.running != nil):
			return 2
		case c.Err == nil:
			return 1
		}
		return 0
	}
	var claims []source.Claim
	for _, snapshot := range s.sources {
		if snapshot != nil {
			claims = append(claims, snapshot.Claims...)
		}
	}
	owners = map[string]source.Claim{}
	for _, claim := range claims {
		if owner, taken := owners[claim.Name]; claim.Name != "" && (!taken || rank(claim) > rank(owner)) {
			owners[claim.Name] = claim
		}
	}
	for _, claim := range claims {
		owner, named := owners[claim.Name]
		if named && owner.File == claim.File {
			continue
		}
		if named && claim.Err == nil {
			claim.Err = fmt.Errorf("%s: metadata.name: %s is already declared by %s, which stays in force; rename or remove one", claim.File, claim.Name, owner.File)
		}
		rejected = append(rejected, claim)
	}
	return owners, rejected
}
