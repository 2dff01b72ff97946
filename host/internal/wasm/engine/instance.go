package engine

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	extism "github.com/extism/go-sdk"
	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/wasm/guard"
	"github.com/davit-run/davit/host/internal/wasm/pinned"
)

// instance is one copy of a guest's state. It serves one call at a time.
type instance struct {
	module         *Module
	wasm           *pinned.Instance
	memories       pinned.Memories
	depth          api.MutableGlobal // guard.ExportDepth, once the guest has started
	stdout, stderr output

	started  bool
	broken   bool // it faulted or was told to stop, and must not be used again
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
	in := &instance{module: m, memories: pinned.Memories{Limit: m.limits.Memory, Total: &m.memory}}
	// wazero's defaults are a fake clock, fixed random numbers, no files, no environment and no sockets.
	config := wazero.NewModuleConfig().WithArgs(m.name).WithStdout(&in.stdout).WithStderr(&in.stderr).
		WithWalltime(m.engine.walltime, 1000).WithNanotime(m.engine.nanotime, 1).WithNanosleep(in.sleep).WithRandSource(rand.Reader)
	in.wasm, err = c.Instantiate(ctx, extism.PluginInstanceConfig{ModuleConfig: config}, &in.memories)
	if err != nil {
		in.memories.Release()
		return nil, fmt.Errorf("the module cannot be linked: %s; use only the imports of WASI preview 1, Extism and Davit, with their signatures", firstLine(err.Error()))
	}
	in.wasm.SetLogger(in.logExtism)
	m.instances.Add(1)
	return in, nil
}

func (in *instance) close() {
	_ = in.wasm.Close(context.Background()) // it has no files that could fail to close
	in.memories.Release()
	in.module.instances.Add(-1)
}

// stop makes the running call trap. It is the only method that other goroutines call.
func (in *instance) stop() {
	if guest := in.wasm.Guest(); guest != nil {
		guest.ExportedGlobal(guard.ExportStop).(api.MutableGlobal).Set(1)
		guest.ExportedGlobal(guard.ExportFuel).(api.MutableGlobal).Set(0)
	}
}

// abortIfEnded, called from a host function, unwinds the guest if its call is over. wazero recovers the panic.
func (in *instance) abortIfEnded() {
	if err := in.ctx.Err(); err != nil {
		panic(err)
	}
}

func (in *instance) sleep(nanoseconds int64) {
	defer in.enterHost()()
	timer := time.NewTimer(time.Duration(nanoseconds))
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-in.ctx.Done():
		in.abortIfEnded()
	}
}

// enterHost starts a period that does not count as the guest's time, and returns the function that ends it.
func (in *instance) enterHost() func() {
	entered := time.Now()
	in.module.blocked.Add(1)
	return func() {
		in.module.blocked.Add(-1)
		in.inHost += time.Since(entered)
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
	in.memories.Exceeded = false

	stopped := make(chan struct{})
	disarm := context.AfterFunc(ctx, func() {
		in.stop()
		close(stopped)
	})
	started := time.Now()
	result, err := in.enter(context.WithValue(ctx, instanceKey{}, in), export, request)
	in.module.guestTime.Add(int64(time.Since(started) - in.inHost))
	disarmed := disarm()
	if !disarmed {
		<-stopped
		in.broken = true
	}
	if err != nil {
		in.broken = true
		return nil, in.fault(export, err)
	}
	in.logOutput()
	return result, nil
}

// enter runs an export by the module's route, and returns its output.
func (in *instance) enter(ctx context.Context, export string, request []byte) (output []byte, err error) {
	if !in.started {
		in.started = true
		err = in.wasm.Start(ctx)
		if guest := in.wasm.Guest(); guest != nil {
			in.depth = guest.ExportedGlobal(guard.ExportDepth).(api.MutableGlobal)
		}
		if err != nil {
			return nil, err
		}
	}
	in.depth.Set(0)
	var status uint32
	switch route := in.module.route; {
	case !route.direct:
		status, output, err = in.wasm.Call(ctx, export, request)
	case route.kernel || export == abi.ExportInit:
		status, _, err = in.wasm.Call(ctx, export, nil)
		output = in.returned
	default:
		status, err = in.wasm.CallDirectly(ctx, export)
		output = in.returned
	}
	switch {
	case err == nil && status != 0:
		err = fmt.Errorf("it returned status %d", int32(status))
	case err == nil && len(output) > abi.MaxGuestMessage:
		err = oversizedOutput(uint64(len(output)))
	}
	return output, err
}
