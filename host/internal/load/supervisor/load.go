package supervisor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/davit-run/davit/host/internal/load/oci"
	"github.com/davit-run/davit/host/internal/load/source"
	"github.com/davit-run/davit/host/internal/reconcile/runner"
	"github.com/davit-run/davit/host/internal/wasm/engine"
)

const (
	firstRetry   = time.Second
	longestRetry = 2 * time.Minute
)

// errChanged means that the folder is about to publish a newer claim.
var errChanged = errors.New("the module changed while it was being loaded")

// loader loads the versions of one claim, which differ only in their Secrets.
type loader struct {
	*plugin
	claim source.Claim
	image *oci.Image // kept, so that a new Secret does not also bring in a moved tag
}

// untilLoaded retries because a registry, or a deadline on a busy node, may do better later.
func (l *loader) untilLoaded(ctx context.Context, config source.Config) {
	for delay := firstRetry; ; delay = min(2*delay, longestRetry) {
		err := l.load(ctx, config)
		if err == nil {
			l.record(ctx, func() { l.busy, l.problem = false, nil })
			return
		}
		if !errors.Is(err, errChanged) {
			l.fail(ctx, err, false)
		}
		if !sleep(ctx, delay) {
			return
		}
	}
}

func (l *loader) load(ctx context.Context, config source.Config) error {
	sum, err := l.moduleDigest(ctx)
	if err != nil {
		return err
	}
	spec, _ := json.Marshal(l.claim.Spec) // it was read from JSON
	next := &version{claim: l.claim, key: digest.FromBytes(fmt.Appendf(spec, "%s%s", config.JSON, sum)).String()}
	l.s.mu.Lock()
	current := l.running != nil && l.running.key == next.key
	l.s.mu.Unlock()
	if current {
		return nil
	}

	started := time.Now()
	var guest engine.Guest
	if native, ok := l.s.opts.Native[l.name]; ok {
		guest = borrowed{native}
	} else if next.module, err = l.compile(ctx); err == nil {
		guest = next.module
	} else {
		return l.moduleError(err)
	}
	if !l.s.awaitCluster(ctx) {
		guest.Close()
		return ctx.Err()
	}
	err = l.s.opts.Runner.Load(ctx, runner.Version{
		Name: l.name, Digest: sum, Spec: l.claim.Spec, Config: config.JSON, Secrets: config.Secrets, Guest: guest,
	})
	if err != nil {
		return fmt.Errorf("%s: %w", l.claim.File, err)
	}
	if next.loaded = time.Now(); l.image != nil {
		next.image = l.image.Pinned()
	}
	l.s.mu.Lock()
	defer l.s.mu.Unlock()
	l.running, l.last = next, next
	l.loads++
	l.log.Info("plugin loaded", "source", l.claim.File, "digest", sum, "took", time.Since(started).Round(time.Millisecond))
	return nil
}

func (l *loader) moduleError(err error) error {
	field := "path"
	if l.claim.Spec.Module.Image != "" {
		field = "image"
	}
	return fmt.Errorf("%s: spec.module.%s: %w", l.claim.File, field, err)
}

func (l *loader) moduleDigest(ctx context.Context) (string, error) {
	module := l.claim.Spec.Module
	if _, ok := l.s.opts.Native[l.name]; ok {
		return "native", nil
	}
	if module.Image == "" {
		return l.claim.Digest, l.claim.ModuleErr
	}
	if l.image == nil || !l.hasLoaded() {
		credentials := oci.SecretCredentials(func(ctx context.Context) ([][]byte, error) {
			return source.DockerConfigs(ctx, l.s.client, module.PullSecrets)
		})
		image, err := oci.Resolve(ctx, module.Image, credentials, l.s.opts.Images)
		if err != nil {
			return "", l.moduleError(err)
		}
		if l.image = image; image.Stale != nil {
			l.log.Warn("using the cached image", "image", image.Pinned(), "error", image.Stale)
		}
	}
	return l.image.ModuleDigest(), nil
}

// hasLoaded reports whether the image runs. Until it does, pushing the tag again can mend it.
func (l *loader) hasLoaded() bool {
	l.s.mu.Lock()
	defer l.s.mu.Unlock()
	return l.running != nil && l.running.image == l.image.Pinned()
}

func (l *loader) compile(ctx context.Context) (_ *engine.Module, err error) {
	var wasm []byte
	if l.image != nil { // outside the bound, so that a slow registry holds up nobody else
		if wasm, err = l.image.Module(ctx, engine.MaxModuleSize); err != nil {
			return nil, err
		}
	}
	select {
	case l.s.compiling <- struct{}{}:
		defer func() { <-l.s.compiling }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	where := l.claim.Spec.Module.Image
	if l.image == nil {
		var sum string
		where = l.claim.ModulePath()
		if wasm, sum, err = source.ReadModule(where); err != nil {
			return nil, err
		} else if sum != l.claim.Digest {
			return nil, errChanged
		}
	}
	limits := l.claim.Spec.Limits
	module, err := l.s.opts.Engine.Compile(ctx, l.name, wasm, engine.Limits{
		Memory: limits.MemoryBytes(), Timeout: limits.CallTimeout(), Instances: limits.Workers(),
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", where, err)
	}
	return module, nil
}

// borrowed is a guest that outlives the versions that use it.
type borrowed struct{ engine.Guest }

func (borrowed) Close() {}
