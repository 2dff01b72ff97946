//go:build !linux || !(amd64 || arm64)

package engine

import "errors"

func pageFromFile(uintptr, []string, string) error { return errors.ErrUnsupported }
