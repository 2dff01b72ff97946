//go:build unix

package compiler

import (
	"os/exec"
	"syscall"
)

// niceness leaves the child a quarter of a core that the host wants. With the highest, 19, an
// upgrade on a busy host would take minutes.
const niceness = 5

// startWithLowPriority gives the child a process group, because on Linux only that addresses all its threads.
func startWithLowPriority(cmd *exec.Cmd) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		return err
	}
	_ = syscall.Setpriority(syscall.PRIO_PGRP, cmd.Process.Pid, niceness) // it fails if the host's own is lower still
	return nil
}
