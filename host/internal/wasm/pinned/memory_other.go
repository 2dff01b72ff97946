//go:build !unix

package pinned

// Without mmap nothing can be reserved, and memories live on the Go heap.

func reserve(uint64) []byte { return nil }
func commit([]byte) bool    { return false }
func unreserve([]byte)      {}
