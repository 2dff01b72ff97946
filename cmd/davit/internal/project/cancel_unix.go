//go:build unix

package project

import (
	"os/exec"
	"syscall"
)

// cancelWithChildren ends the whole process group, because go does not pass a signal on to its compilers.
func cancelWithChildren(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
}
