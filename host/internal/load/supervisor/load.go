package supervisor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/davit-run/davit/host/internal/api/backoff"
	"github.com/davit-run/davit/host/internal/load/module"
	"github.com/davit-run/davit/host/internal/load/oci"
	"github.com/davit-run/davit/host/internal/load/source"
	"github.com/davit-run/davit/host/internal/reconcile/runner"
	"github.com/davit-run/davit/host/internal/wasm/engine"
)

var loadRetries = backoff.Schedule{First: time.Second, Longest: 2 * time.Minute}

// loader loads the versions of one declaration, which differ only in their Secrets.
type loader struct {
	*plugin
	declared source.Declaration
	module   module.Module // the latest that was resolved
}

// untilLoaded retries because a registry, or a deadline on a busy node, may do better later.
func (l *loader) untilLoaded(ctx context.Context, config source.Config) {
	for failures := 1; ctx.Err() == nil; failures++ {
		err := l.load(ctx, config)
		if err == nil {
			l.record(ctx, func() { l.working, l.problem = false, nil })
			return
		}
		if !errors.Is(err, module.ErrChanged) { // the folder is about to publish the new file
			l.fail(ctx, err, false)
		}
		backoff.Sleep(ctx, loadRetries.After(failures))
	}
}

func (l *loader) load(ctx context.Context, config source.Config) error {
	var running version
	l.record(ctx, func() {
		if l.running != nil {
			running = *l.running
		}
	})
	if err := l.resolve(ctx, running.image); err != nil {
		return l.declared.ModuleError(err)
	}
	spec, _ := json.Marshal(l.declared.Spec) // it was read from JSON
	next := &version{declared: l.declared, key: digest.FromBytes(fmt.Appendf(spec, "%s%s%x", config.JSON, l.module.Digest, config.Certificates)).String()}
	if running.key == next.key {
		return nil
	}

	started := time.Now()
	var guest engine.Guest = unclosedGuest{l.s.opts.Native[l.name]}
	if l.s.opts.Native[l.name] == nil {
		compiled, err := l.module.Load(ctx, l.s.opts.Engine, l.declared.Plugin)
		if err != nil {
			return l.declared.ModuleError(err)
		}
		guest, next.module = compiled, compiled
	}
	if !l.s.awaitCluster(ctx) {
		guest.Close()
		return ctx.Err()
	}
	err := l.s.opts.Runner.Load(ctx, runner.Version{
		Name: l.name, Digest: l.module.Digest, Spec: l.declared.Spec, Config: config.JSON, Secrets: config.Secrets, Guest: guest,
		Certificates: config.Certificates,
	})
	if err != nil {
		return fmt.Errorf("%s: %w", l.declared.File, err)
	}
	next.loaded = time.Now()
	if l.module.Image != nil {
		next.image = l.module.Image.Pinned()
	}
	l.s.mu.Lock()
	defer l.s.mu.Unlock()
	l.running, l.last = next, next
	l.loads++
	l.log.Info("plugin loaded", "source", l.declared.File, "digest", l.module.Digest, "took", time.Since(started).Round(time.Millisecond))
	return nil
}

// resolve sets l.module. A tag is looked up on every attempt, so that pushing it again can mend a plugin.
// Once its image runs the tag stays resolved, so that a new Secret does not also bring in a moved tag.
func (l *loader) resolve(ctx context.Context, runningImage string) (err error) {
	switch {
	case l.s.opts.Native[l.name] != nil:
		l.module.Digest = "native"
	case l.declared.Spec.Module.Image == "":
		l.module, err = l.declared.Module, l.declared.ModuleErr
	case l.module.Image == nil || l.module.Image.Pinned() != runningImage:
		credentials := oci.SecretCredentials(func(ctx context.Context) ([][]byte, error) {
			return source.DockerConfigs(ctx, l.s.opts.Client, l.declared.Spec.Module.PullSecrets)
		})
		l.module, err = module.Resolve(ctx, l.declared.Plugin, credentials, l.s.opts.Images)
		if err == nil && l.module.Image.Stale != nil {
			l.log.Warn("using the cached image", "image", l.module.Image.Pinned(), "error", l.module.Image.Stale)
		}
	}
	return err
}

// unclosedGuest lets a native guest outlive the versions that use it.
type unclosedGuest struct{ engine.Guest }

func (unclosedGuest) Close() {}
