package engine

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/davit-run/davit/host/internal/wasm/pinned"
)

// loaded returns the code, and loads it first if it is not in memory. The caller counts as busy.
func (m *Module) loaded(ctx context.Context) (*pinned.Code, error) {
	if m.loading.Acquire(ctx, 1) != nil {
		return nil, fmt.Errorf("compiling the module: %w", context.Cause(ctx))
	}
	defer m.loading.Release(1)
	m.mu.Lock()
	c := m.code
	m.mu.Unlock()
	if c != nil {
		return c, nil
	}
	started := time.Now()
	c, err := m.load(ctx)
	if err != nil {
		return nil, err
	}
	m.mu.Lock()
	m.code = c
	m.loads++
	m.mu.Unlock()
	m.engine.log.Debug("loaded the module", "plugin", m.name, "took", time.Since(started))
	return c, nil
}

// load gets the module's code from the disk cache, or compiles it. A cache that fails costs only time.
func (m *Module) load(ctx context.Context) (c *pinned.Code, err error) {
	defer signal(m.engine.garbage)
	guarded, err := m.stored.read()
	if err != nil {
		return nil, err
	}
	err = m.engine.cache.with(ctx, m.stored.key, guarded, func(dir string) (err error) {
		c, err = pinned.Compile(ctx, guarded, dir, hostFunctions())
		return err
	})
	if errors.Is(err, pinned.ErrCache) {
		m.engine.log.Warn("compiling without the cache", "plugin", m.name, "error", err)
		c, err = pinned.Compile(ctx, guarded, "", hostFunctions())
	}
	switch {
	case err == nil:
		return c, nil
	case ctx.Err() != nil:
		return nil, fmt.Errorf("compiling the module: %w", context.Cause(ctx))
	}
	return nil, fmt.Errorf("the module is not valid WebAssembly: %s; build it again", firstLine(err.Error()))
}

// page lets the kernel drop the parts of an instance's code that do not run.
func (m *Module) page(in *instance) {
	dir := m.engine.cache.dir
	if err := in.wasm.PageFromFile(func() []string { return cachedFiles(filepath.Join(dir, m.stored.key)) }, dir); err != nil {
		m.engine.log.Debug("all of the module's code stays in memory", "plugin", m.name, "error", err)
	}
}

// unload drops the code. The caller holds m.mu, and no instance is left.
func (m *Module) unload() {
	if m.code != nil {
		m.code.Close()
		m.code = nil
		signal(m.engine.garbage)
	}
}
