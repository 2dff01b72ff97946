// Package compiler compiles a module in a child process, which fills the compile cache. Unlike a
// goroutine, a process can be given a low priority, measured, and killed in the middle of a function.
package compiler

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"sync/atomic"

	"github.com/davit-run/davit/host/internal/wasm/pinned"
)

// The child is the program itself, run as: PROGRAM compile-module PLUGIN SIZE FOLDER. It reads SIZE bytes
// of a guarded module from its input, and prints the reason for any exit status but 0.
const (
	command = "compile-module"

	statusInvalid   = 10
	statusNotCached = 11 // the module compiles, but the folder cannot take the code
)

var served atomic.Bool

// Available reports whether the program has called Serve, without which Run cannot work.
func Available() bool { return served.Load() }

// Serve returns at once, unless Run started this process. Then it compiles, and exits.
func Serve() {
	if len(os.Args) != 5 || os.Args[1] != command {
		served.Store(true)
		return
	}
	size, _ := strconv.ParseUint(os.Args[3], 10, 31) // an empty module is reported as invalid
	guarded := make([]byte, size)
	if _, err := io.ReadFull(os.Stdin, guarded); err != nil {
		exit(1, err)
	}
	go func() { // it ends with the process
		_, _ = io.Copy(io.Discard, os.Stdin)
		exit(1, errors.New("the host has gone"))
	}()
	_, err := pinned.Compile(context.Background(), guarded, os.Args[4], nil)
	if errors.Is(err, pinned.ErrCache) {
		// The host will compile the module itself, so it needs to know that this ends.
		if _, invalid := pinned.Compile(context.Background(), guarded, "", nil); invalid != nil {
			exit(statusInvalid, invalid)
		}
		exit(statusNotCached, err)
	}
	if err != nil {
		exit(statusInvalid, err)
	}
	os.Exit(0)
}

func exit(status int, reason error) {
	fmt.Fprintf(os.Stderr, "%.1000s", reason)
	os.Exit(status)
}
