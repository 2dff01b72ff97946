package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/tidwall/gjson"
)

const davit = "bin/davit"

// hostProcess is a running "davit run".
type hostProcess struct {
	cmd  *exec.Cmd
	addr atomic.Pointer[string] // the admin address, once it has been logged
	logs sync.WaitGroup
}

func startHost(kubeconfig, plugins string) (*hostProcess, error) {
	h := &hostProcess{cmd: exec.Command(davit, "run", "--kubeconfig", kubeconfig, "--plugin-dir", plugins, "--admin-addr", "127.0.0.1:0", "--log-format", "json")}
	stderr, err := h.cmd.StderrPipe()
	if err == nil {
		err = h.cmd.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("starting %s: %w; run make build first", davit, err)
	}
	h.logs.Go(func() {
		for lines := bufio.NewScanner(stderr); lines.Scan(); {
			entry := gjson.Parse(lines.Text())
			if addr := entry.Get("address"); addr.Exists() {
				h.addr.Store(&addr.Str)
			}
			if !entry.IsObject() {
				fmt.Println("   host |", lines.Text())
			} else {
				fmt.Println("   host |", strings.TrimSuffix(entry.Get("msg").Str+": "+entry.Get("error").Str, ": "))
			}
		}
	})
	return h, nil
}

// command returns a davit command that asks this host.
func (h *hostProcess) command(ctx context.Context, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, davit, append(args, "--admin-addr", *h.addr.Load())...)
}

// status returns the host's status, or nothing while it has none.
func (h *hostProcess) status(ctx context.Context) gjson.Result {
	if h.addr.Load() == nil {
		return gjson.Result{}
	}
	out, _ := h.command(ctx, "status", "-o", "json").Output() // the caller polls
	return gjson.ParseBytes(out)
}

func (h *hostProcess) show(ctx context.Context, args ...string) error {
	heading("davit " + strings.Join(args, " "))
	cmd := h.command(ctx, args...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	return cmd.Run()
}

func (h *hostProcess) stop() error {
	heading("Stop the host with SIGTERM")
	_ = h.cmd.Process.Signal(syscall.SIGTERM) // Wait says if it has ended already
	h.logs.Wait()
	if err := h.cmd.Wait(); err != nil {
		return fmt.Errorf("the host ended badly: %w", err)
	}
	return nil
}
