package engine

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync/atomic"
	"time"

	extism "github.com/extism/go-sdk"
	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"
	"github.com/tetratelabs/wazero/sys"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/wasm/guard"
)

// instance is one copy of a guest's state. It serves one call at a time.
type instance struct {
	module *Module
	code   *code
	plugin *extism.Plugin
	budget budget
	// guest is set when the guest is first entered. The goroutine that stops a call reads it too.
	guest atomic.Pointer[api.Module]
	// reconcile is kept for guests that bypass Extism, because wazero gives each lookup a new stack.
	reconcile      api.Function
	depth          api.MutableGlobal
	stdout, stderr output

	started  bool
	spoiled  bool // it faulted or was told to stop, and must not be used again
	lastUsed time.Time

	exchange
}

// exchange is the state of the running call.
type exchange struct {
	ctx      context.Context
	call     Call
	waiting  []byte // what davit_direct_read returns
	returned []byte // what davit_direct_return was given
	inHost   time.Duration
}

type instanceKey struct{}

func instanceOf(ctx context.Context) *instance { return ctx.Value(instanceKey{}).(*instance) }

// instantiate makes an instance. None of the guest's code runs yet.
func (m *Module) instantiate(ctx context.Context) (*instance, error) {
	c, err := m.loaded(ctx)
	if err != nil {
		return nil, err
	}
	in := &instance{module: m, code: c, budget: budget{limit: m.limits.Memory, total: &m.memory}}
	// wazero's defaults are a fake clock, fixed random numbers, no files, no environment and no sockets.
	config := wazero.NewModuleConfig().WithArgs(m.name).WithStdout(&in.stdout).WithStderr(&in.stderr).
		WithSysWalltime().WithSysNanotime().WithNanosleep(in.sleep).WithRandSource(rand.Reader)
	in.plugin, err = c.plugin.Instance(experimental.WithMemoryAllocator(ctx, &in.budget), extism.PluginInstanceConfig{ModuleConfig: config})
	if err != nil {
		in.budget.release()
		return nil, fmt.Errorf("the module cannot be linked: %s; use only the imports of WASI preview 1, Extism and Davit, with their signatures", firstLine(err.Error()))
	}
	in.plugin.SetLogger(in.logExtism)
	m.instances.Add(1)
	return in, nil
}

func (in *instance) close() {
	_ = in.plugin.Close(context.Background()) // it has no files that could fail to close
	in.budget.release()
	in.module.instances.Add(-1)
}

// stop makes the running call trap. It is the only method that other goroutines call.
func (in *instance) stop() {
	if guest := in.guest.Load(); guest != nil {
		(*guest).ExportedGlobal(guard.ExportStop).(api.MutableGlobal).Set(1)
		(*guest).ExportedGlobal(guard.ExportFuel).(api.MutableGlobal).Set(0)
	}
}

// abortIfEnded, called from a host function, unwinds the guest if its call is over. wazero recovers the panic.
func (in *instance) abortIfEnded() {
	if err := in.ctx.Err(); err != nil {
		panic(err)
	}
}

func (in *instance) sleep(nanoseconds int64) {
	defer in.leave()()
	timer := time.NewTimer(time.Duration(nanoseconds))
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-in.ctx.Done():
		in.abortIfEnded()
	}
}

// leave starts a period that does not count as the guest's time, and returns the function that ends it.
func (in *instance) leave() func() {
	left := time.Now()
	in.module.blocked.Add(1)
	return func() {
		in.module.blocked.Add(-1)
		in.inHost += time.Since(left)
	}
}

// invoke calls an export under the deadline.
func (in *instance) invoke(ctx context.Context, export string, request []byte, call Call) ([]byte, error) {
	if len(request) > abi.MaxHostMessage {
		return nil, fmt.Errorf("the request for %s has %d bytes, and the limit is %s; narrow it with fields", export, len(request), size(abi.MaxHostMessage))
	}
	if ctx.Err() != nil {
		return nil, fmt.Errorf("%s was not started: %w", export, context.Cause(ctx))
	}
	ctx, cancel := context.WithTimeoutCause(ctx, in.module.limits.Timeout, errDeadline)
	defer cancel()
	in.exchange = exchange{ctx: ctx, call: call, waiting: request}
	defer func() { in.exchange = exchange{} }()
	in.budget.exceeded = false

	stopped := make(chan struct{})
	disarm := context.AfterFunc(ctx, func() {
		in.stop()
		close(stopped)
	})
	started := time.Now()
	result, err := in.enter(context.WithValue(ctx, instanceKey{}, in), export, request)
	in.module.guestTime.Add(int64(time.Since(started) - in.inHost))
	if !disarm() {
		<-stopped
		in.spoiled = true
	}
	if err != nil {
		in.spoiled = true
		return nil, in.fault(export, err)
	}
	in.logOutput()
	return result, nil
}

// enter runs an export by the module's route, and returns its output.
func (in *instance) enter(ctx context.Context, export string, request []byte) (result []byte, err error) {
	if !in.started {
		in.started = true
		if _, err := in.throughExtism(ctx, guard.ExportStart, nil); err != nil {
			return nil, err
		}
	}
	in.depth.Set(0)
	switch route := in.module.route; {
	case !route.direct:
		result, err = in.throughExtism(ctx, export, request)
		if err == nil && len(result) > abi.MaxGuestMessage {
			return nil, oversizedOutput(uint64(len(result)))
		}
		return result, err
	case route.kernel || export == abi.ExportInit:
		// Extism resets its blocks, and runs the guest's _initialize before the first export.
		_, err = in.throughExtism(ctx, export, nil)
	default:
		err = in.reconcileDirectly(ctx)
	}
	return in.returned, err
}

func (in *instance) throughExtism(ctx context.Context, export string, input []byte) ([]byte, error) {
	status, result, err := in.plugin.CallWithContext(ctx, export, input)
	if guest := in.guest.Load(); err == nil && guest != nil && (*guest).IsClosed() {
		return nil, sys.NewExitError(0) // Extism takes this for success
	}
	if err == nil && status != 0 {
		err = badStatus(status)
	}
	return result, err
}

func (in *instance) reconcileDirectly(ctx context.Context) error {
	if in.reconcile == nil {
		in.reconcile = (*in.guest.Load()).ExportedFunction(abi.ExportReconcile)
	}
	var stack [1]uint64
	// Extism's wrapper around each host function insists on this value.
	ctx = context.WithValue(ctx, extism.PluginCtxKey("plugin"), in.plugin)
	if err := in.reconcile.CallWithStack(ctx, stack[:]); err != nil {
		return err
	}
	if status := api.DecodeU32(stack[0]); status != 0 {
		return badStatus(status)
	}
	return nil
}
