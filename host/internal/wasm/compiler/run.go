package compiler

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/procfs"

	"github.com/davit-run/davit/host/internal/wasm/pinned"
)

// pollInterval is how often the child is measured. It can pass its memory limit by what it touches in that time.
const pollInterval = 10 * time.Millisecond

// The errors of Run, beside pinned.ErrCache for a module that compiles but cannot be cached.
var (
	ErrInvalid = errors.New("the module is not valid WebAssembly")
	ErrTime    = errors.New("the compiler reached its limit of time")
	ErrMemory  = errors.New("the compiler reached its limit of memory")
)

// Task is one compilation.
type Task struct {
	// Plugin is shown in the list of processes.
	Plugin string
	// Guarded yields the module, which has Size bytes.
	Guarded io.Reader
	Size    int64
	// Dir is the folder of wazero's cache. If it is empty, the result is thrown away.
	Dir string
	// Time limits the CPU time, or where there is no /proc, the time that passes.
	Time time.Duration
	// Memory limits the resident memory, where there is a /proc. The child collects garbage to stay below Heap.
	Memory, Heap int64
	Cores        int
}

// Run compiles in a child process, and returns when that has ended. It kills the child if ctx ends.
func Run(ctx context.Context, t Task) error {
	program, err := executable()
	if err != nil {
		return fmt.Errorf("finding the compiler: %w", err)
	}
	ctx, kill := context.WithCancelCause(ctx)
	defer kill(nil)
	cmd := exec.CommandContext(ctx, program, command, t.Plugin, strconv.FormatInt(t.Size, 10), t.Dir)
	cmd.Args[0] = os.Args[0]
	cmd.Env = []string{"GOGC=50", fmt.Sprint("GOMEMLIMIT=", t.Heap), fmt.Sprint("GOMAXPROCS=", t.Cores)}
	var printed strings.Builder
	cmd.Stderr = &printed
	input, err := cmd.StdinPipe() // stays open, so that the child notices if the host dies
	if err == nil {
		err = startWithLowPriority(cmd)
	}
	if err != nil {
		return fmt.Errorf("starting the compiler: %w", err)
	}
	var helpers sync.WaitGroup
	helpers.Go(func() {
		if _, err := io.Copy(input, t.Guarded); err != nil {
			_ = input.Close() // so that the child, if it still runs, fails
		}
	})
	helpers.Go(func() { kill(watch(ctx, cmd.Process.Pid, t)) })
	err = cmd.Wait()
	killed := context.Cause(ctx)
	kill(nil)
	helpers.Wait()

	reason, _, _ := strings.Cut(printed.String(), "\n")
	switch status := cmd.ProcessState.ExitCode(); {
	case status == 0:
		return nil
	case killed != nil:
		return killed
	case status == statusInvalid:
		return fmt.Errorf("%w: %s", ErrInvalid, reason)
	case status == statusNotCached:
		return fmt.Errorf("%w%s", pinned.ErrCache, strings.TrimPrefix(reason, pinned.ErrCache.Error()))
	}
	return fmt.Errorf("the compiler failed with %w: %.500s", err, reason)
}

// executable names the running program, on Linux even if its file has been replaced.
func executable() (string, error) {
	if runtime.GOOS == "linux" {
		return "/proc/self/exe", nil
	}
	return os.Executable()
}

// watch returns when the process passes a limit, or ctx ends.
func watch(ctx context.Context, pid int, t Task) error {
	started := time.Now()
	process, noProc := procfs.NewProc(pid)
	for ticks := time.Tick(pollInterval); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-ticks:
		}
		spent, resident := time.Since(started), 0
		if noProc == nil {
			stat, _ := process.Stat() // zero once the process has gone
			spent, resident = time.Duration(stat.CPUTime()*float64(time.Second)), stat.ResidentMemory()
		}
		switch {
		case spent > t.Time:
			return ErrTime
		case int64(resident) > t.Memory:
			return ErrMemory
		}
	}
}
