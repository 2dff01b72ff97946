// Package engine runs plugins' Wasm modules on Extism and wazero, within limits of time and memory.
package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	extism "github.com/extism/go-sdk"
	"golang.org/x/sync/semaphore"
)

// MaxModuleSize is the size in bytes of the largest module.
const MaxModuleSize = 128 << 20

// Call serves davit_call: it takes an abi.Call as JSON and returns an abi.Reply. request is valid
// only until it returns, and ctx ends at the guest's deadline.
type Call func(ctx context.Context, request []byte) (reply []byte)

// Guest is a plugin's code. Its methods are safe for concurrent use.
//
// An error means that the guest faulted. Its first line names the cause, and further lines hold what
// the guest printed, such as the stack of a panic.
type Guest interface {
	// Invoke runs an export. davit_init is invoked once, before any other. A Module repeats it, with the
	// same input and call, on each new instance.
	Invoke(ctx context.Context, export string, input []byte, call Call) ([]byte, error)
	// Close frees the guest's resources.
	Close()
}

// Options configures an Engine.
type Options struct {
	// CacheDir holds compiled code, which the host runs, so nobody else may be able to write to it.
	// Processes can share it. If it is empty, a temporary folder is used until Close.
	CacheDir string
	// IdleTimeout is how long an instance, and then a module's code, stays in memory unused. 0 is for ever.
	IdleTimeout time.Duration
	Log         *slog.Logger
}

// Limits bounds a module.
type Limits struct {
	// Memory is the most bytes of one instance, counting the guest's memory and Extism's.
	Memory int64
	// Timeout is the deadline of one call.
	Timeout time.Duration
	// Instances is the most calls that run at once. More wait.
	Instances int
}

// Engine compiles modules, and unloads those that are idle. It is safe for concurrent use.
type Engine struct {
	cache       *cache
	log         *slog.Logger
	idleTimeout time.Duration
	warm        atomic.Bool
	ahead       atomic.Int64 // of the guests' clocks, as a time.Duration
	active      atomic.Int64 // modules with a busy call

	ctx     context.Context // ends on Close
	cancel  context.CancelCauseFunc
	workers sync.WaitGroup
	warmed  chan struct{} // KeepWarm was turned on
	garbage chan struct{} // there is memory to give back

	mu      sync.Mutex
	modules map[*Module]struct{}
}

// New opens the cache and starts the goroutines that Close stops.
func New(o Options) (*Engine, error) {
	if o.Log == nil {
		o.Log = slog.New(slog.DiscardHandler)
	}
	c, err := openCache(o.CacheDir, o.Log)
	if err != nil {
		return nil, err
	}
	// Extism has one level for the process, and drops what its PDKs log until that is set.
	extism.SetLogLevel(extism.LogLevelInfo)
	e := &Engine{
		cache: c, log: o.Log, idleTimeout: o.IdleTimeout, modules: map[*Module]struct{}{},
		warmed: make(chan struct{}, 1), garbage: make(chan struct{}, 1),
	}
	e.ctx, e.cancel = context.WithCancelCause(context.Background())
	e.workers.Go(e.manageIdle)
	e.workers.Go(e.freeGarbage)
	return e, nil
}

// Close closes every module that is still open.
func (e *Engine) Close() {
	e.cancel(errClosed)
	e.workers.Wait()
	for _, m := range e.list() {
		m.Close()
	}
	e.cache.close()
}

// Compile guards, compiles and links a module, but runs none of it. The Module does not keep wasm in
// memory. An error is one line that says what is wrong with the module and how to fix it.
func (e *Engine) Compile(ctx context.Context, name string, wasm []byte, limits Limits) (*Module, error) {
	if limits.Memory <= 0 || limits.Timeout <= 0 || limits.Instances <= 0 {
		return nil, errors.New("the limits on memory, time and concurrency must all be above zero")
	}
	if len(wasm) > MaxModuleSize {
		return nil, fmt.Errorf("the module has %d bytes, and the limit is %d MiB; build it without debug information (-ldflags='-s -w') or with fewer dependencies", len(wasm), MaxModuleSize>>20)
	}
	key := cacheKey(wasm)
	guarded, route, err := prepare(e.cache, key, wasm, limits)
	if err != nil {
		return nil, err
	}
	stored, err := e.cache.store(key, guarded)
	if err != nil {
		return nil, err
	}
	m := &Module{
		engine: e, name: name, limits: limits, route: route, stored: stored,
		slots: semaphore.NewWeighted(int64(limits.Instances)), loading: semaphore.NewWeighted(1),
	}
	m.ctx, m.cancel = context.WithCancelCause(context.Background())
	e.mu.Lock()
	e.modules[m] = struct{}{}
	e.mu.Unlock()
	// Making an instance compiles the module, and finds the imports that the host lacks.
	err = m.use(ctx, func(context.Context, *instance) error { return context.Cause(e.ctx) })
	if err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

func (e *Engine) list() []*Module {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Collect(maps.Keys(e.modules))
}
