package controlplane_test

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

// The parent is a copy of this test binary, whose TestMain starts a control plane. Its API server is a
// script that never gets ready, and holds a pipe open for as long as it lives.
func TestProgramsDieWithAParentThatIsKilled(t *testing.T) {
	dir := t.TempDir()
	fifo := filepath.Join(dir, "fifo")
	if err := syscall.Mkfifo(fifo, 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(dir, "kube-apiserver"), []byte("#!/bin/sh\nexec sleep 120 >"+fifo+"\n"), 0o700); err != nil {
		t.Fatal(err)
	}
	parent := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^$")
	parent.Env = append(os.Environ(), "KUBEBUILDER_ASSETS="+dir, "TMPDIR="+dir)
	if err := parent.Start(); err != nil {
		t.Fatal(err)
	}
	pipe, err := os.Open(fifo) // it returns once the script runs
	if err != nil {
		t.Fatal(err)
	}
	defer pipe.Close()
	_ = parent.Process.Kill()
	_ = parent.Wait()
	_ = pipe.SetReadDeadline(time.Now().Add(time.Minute))
	if _, err := io.ReadAll(pipe); err != nil {
		t.Errorf("the API server outlived its parent: %v", err)
	}
}
