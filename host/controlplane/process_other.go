//go:build !linux

package controlplane

import "os/exec"

// dieWithParent leaves the child in the parent's process group, where Ctrl-C ends both.
func dieWithParent(*exec.Cmd) {}
