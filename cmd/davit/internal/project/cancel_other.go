//go:build !unix

package project

import "os/exec"

// cancelWithChildren relies on Ctrl-C, which reaches every process of a console.
func cancelWithChildren(*exec.Cmd) {}
