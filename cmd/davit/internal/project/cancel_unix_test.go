//go:build unix

package project

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

func TestACancelledBuildLeavesNoCompilerBehind(t *testing.T) {
	// The tool that go runs in place of the compiler holds a pipe open for as long as it lives.
	dir := write(t, t.TempDir(), map[string]string{"plugin.yaml": manifest, "main.go": program, "go.mod": "module example.com/a\n\ngo 1.26\n"})
	pipe, tool := filepath.Join(dir, "pipe"), filepath.Join(dir, "tool")
	if err := errors.Join(syscall.Mkfifo(pipe, 0o600), os.WriteFile(tool, []byte("#!/bin/sh\nexec tail -f /dev/null 3>'"+pipe+"'\n"), 0o700)); err != nil {
		t.Fatal(err)
	}
	t.Setenv("GOFLAGS", "-toolexec="+tool)
	t.Setenv("GOTMPDIR", t.TempDir())

	p := open(t, dir)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	done := make(chan error, 1)
	go func() {
		_, err := p.Build(ctx, io.Discard)
		done <- err
	}()
	running, err := os.Open(pipe) // returns once the tool has started
	if err != nil {
		t.Fatal(err)
	}
	defer running.Close()
	cancel()
	if err := <-done; !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want a cancellation", err)
	}
	if err := running.SetReadDeadline(time.Now().Add(time.Minute)); err != nil && !errors.Is(err, os.ErrNoDeadline) {
		t.Fatal(err)
	}
	if _, err := io.ReadAll(running); err != nil {
		t.Errorf("the tool still runs: %v", err)
	}
}
