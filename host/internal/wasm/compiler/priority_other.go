//go:build !unix

package compiler

import "os/exec"

// startWithLowPriority leaves the priority alone on this system.
func startWithLowPriority(cmd *exec.Cmd) error { return cmd.Start() }
