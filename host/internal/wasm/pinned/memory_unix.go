//go:build unix

package pinned

import (
	"math"

	"golang.org/x/sys/unix"
)

// reserve sets aside addresses that use no memory yet. It returns nil if it cannot.
func reserve(size uint64) []byte {
	if size > math.MaxInt {
		return nil
	}
	region, err := unix.Mmap(-1, 0, int(size), unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil
	}
	return region
}

// commit makes part of a reservation usable. Its pages become resident as they are touched.
func commit(part []byte) bool {
	return len(part) == 0 || unix.Mprotect(part, unix.PROT_READ|unix.PROT_WRITE) == nil
}

func unreserve(region []byte) {
	if region != nil {
		_ = unix.Munmap(region) // fails only for a region that reserve did not return
	}
}
