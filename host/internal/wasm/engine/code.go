package engine

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	extism "github.com/extism/go-sdk"
	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/experimental"
)

// code is a module's native code in memory.
type code struct {
	plugin *extism.CompiledPlugin
	// cache is the module's own, because a wazero cache keeps all that it has compiled until it is closed.
	cache wazero.CompilationCache

	// landmark is an address in the module's last function, known once an instance has run.
	landmark atomic.Uintptr
	paged    atomic.Bool
}

// compile builds the code, reading and filling the wazero cache in dir unless dir is empty.
func compile(ctx context.Context, guarded []byte, dir string) (_ *code, err error) {
	c := &code{cache: wazero.NewCompilationCache()}
	if dir != "" {
		if c.cache, err = wazero.NewCompilationCacheWithDir(dir); err != nil {
			return nil, fmt.Errorf("%w: %w", errCache, err)
		}
	}
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("the compiler failed: %v", p)
		}
		if err != nil {
			c.close()
		}
	}()
	// With fewer than two workers a compilation cannot be cancelled.
	ctx = experimental.WithCompilationWorkers(ctx, min(max(runtime.GOMAXPROCS(0), 2), 8))
	ctx = experimental.WithFunctionListenerFactory(ctx, experimental.FunctionListenerFactoryFunc(listenerFor))
	c.plugin, err = extism.NewCompiledPlugin(ctx, extism.Manifest{
		Wasm: []extism.Wasm{extism.WasmData{Data: guarded}},
		// No allowed hosts, paths or config, and no room for variables or HTTP responses.
		Memory: &extism.ManifestMemory{},
	}, extism.PluginConfig{
		EnableWasi:    true,
		RuntimeConfig: wazero.NewRuntimeConfig().WithCompilationCache(c.cache).WithDebugInfoEnabled(false),
	}, hostFunctions())
	return c, err
}

// close drops the code. Neither Close can fail once the instances are closed.
func (c *code) close() {
	if c.plugin != nil {
		_ = c.plugin.Close(context.Background())
	}
	_ = c.cache.Close(context.Background())
}

var errCache = errors.New("the cache cannot be used")

func isCacheFault(err error) bool {
	_, path := errors.AsType[*fs.PathError](err)
	_, link := errors.AsType[*os.LinkError](err)
	return path || link || errors.Is(err, errCache) || strings.HasPrefix(err.Error(), "compilationcache:")
}

// load gets the module's code from the disk cache, or compiles it. A cache that fails costs only time.
func (m *Module) load(ctx context.Context, guarded []byte) (*code, error) {
	defer signal(m.engine.garbage)
	var c *code
	err := m.engine.cache.with(ctx, m.stored.key, guarded, func(dir string) (err error) {
		c, err = compile(ctx, guarded, dir)
		return err
	})
	if err != nil && isCacheFault(err) {
		m.engine.log.Warn("compiling without the cache", "plugin", m.name, "error", err)
		c, err = compile(ctx, guarded, "")
	}
	switch {
	case err == nil:
		return c, nil
	case ctx.Err() != nil:
		return nil, fmt.Errorf("compiling the module: %w", context.Cause(ctx))
	}
	return nil, fmt.Errorf("the module is not valid WebAssembly: %s; build it again", firstLine(err.Error()))
}

// loaded returns the code, waking the module if it was unloaded. The caller counts as busy.
func (m *Module) loaded(ctx context.Context) (*code, error) {
	select {
	case m.loading <- struct{}{}:
		defer func() { <-m.loading }()
	case <-ctx.Done():
		return nil, fmt.Errorf("waking the module: %w", context.Cause(ctx))
	}
	m.mu.Lock()
	c := m.code
	m.mu.Unlock()
	if c != nil {
		return c, nil
	}
	started := time.Now()
	guarded, err := m.stored.read()
	if err != nil {
		return nil, err
	}
	if c, err = m.load(ctx, guarded); err != nil {
		return nil, err
	}
	m.mu.Lock()
	m.code = c
	m.mu.Unlock()
	m.wakes.Add(1)
	m.engine.log.Debug("woke the module", "plugin", m.name, "took", time.Since(started))
	return c, nil
}

// page lets the code be paged from a file, once. The caller counts as busy.
func (m *Module) page(c *code) {
	if landmark := c.landmark.Load(); landmark != 0 && !c.paged.Swap(true) {
		dir := m.engine.cache.dir
		if err := pageFromFile(landmark, cachedFiles(filepath.Join(dir, m.stored.key)), dir); err != nil {
			m.engine.log.Debug("all of the module's code stays in memory", "plugin", m.name, "error", err)
		}
	}
}

// unload drops the code. The caller holds m.mu, and no instance is left.
func (m *Module) unload() {
	if m.code != nil {
		m.code.close()
		m.code = nil
		signal(m.engine.garbage)
	}
}
