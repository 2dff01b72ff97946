//go:build !linux || !(amd64 || arm64)

package pinned

import "os"

// Code is not paged on this system.
type paging struct{ file *os.File }

func (*paging) fill(*memory) error { return nil }

// PageFromFile does nothing.
func (*Code) PageFromFile([]byte, string) error { return nil }

// Rest reports false.
func (*Code) Rest() bool { return false }
