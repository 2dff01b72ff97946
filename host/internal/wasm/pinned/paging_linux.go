//go:build amd64 || arm64

package pinned

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

const (
	minPaged = 1 << 20 // the least code that is worth a file
	// writeSize is small because Linux caches a large write in large pieces, and maps each piece whole.
	writeSize = 32 << 10
)

// PageFromFile replaces the anonymous memory that holds the native code with a mapping of a nameless
// file in dir that has the same bytes. Only the pages that run are then resident (docs/rationale.md
// has the saving). It acts once for each Code, after Start.
//
// wazero does not say where its code is. The place is worked out from an address in the last function,
// and from the layout in one of its cache files. Nothing is mapped unless the memory at that place has
// the checksum that the file names. wazero unmaps the region as before.
func (in *Instance) PageFromFile(cacheFiles func() []string, dir string) (err error) {
	if in.lastFunction == 0 {
		return nil
	}
	in.code.paging.Do(func() {
		for _, path := range cacheFiles() {
			if l, ok := readLayout(path); ok && l.length >= minPaged {
				// The code starts on a page, and its last function is shorter than one.
				err = remap((in.lastFunction-l.lastFunction)&^uintptr(os.Getpagesize()-1), l, dir)
				if err == nil {
					return
				}
			}
		}
	})
	return err
}

// layout describes the code in a file of wazero's cache.
type layout struct {
	lastFunction, length uintptr
	checksum             uint32
}

// readLayout reads such a file: "WAZEVO", a version, the offsets of the functions, the length of
// the code, the code and its checksum. What it makes of any other file fails the checksum.
func readLayout(path string) (layout, bool) {
	file, err := os.Open(path)
	if err != nil {
		return layout{}, false
	}
	defer file.Close()
	number := func(offset, size int64) int64 {
		var b [8]byte
		_, failed := file.ReadAt(b[:size], offset)
		err = errors.Join(err, failed)
		return int64(binary.LittleEndian.Uint64(b[:]))
	}
	count := 7 + number(6, 1)
	code := count + 4 + 8*number(count, 4) + 8
	length := number(code-8, 8)
	l := layout{uintptr(number(code-16, 8)), uintptr(length), uint32(number(code+length, 4))}
	return l, err == nil && l.lastFunction < l.length
}

func remap(start uintptr, l layout, dir string) error {
	file, err := os.CreateTemp(dir, "code-*"+PartialSuffix)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := os.Remove(file.Name()); err != nil {
		return err
	}
	// The kernel reads the memory, so a wrong address is an error and not a crash.
	for done := uintptr(0); done < l.length; {
		n, _, errno := unix.Syscall(unix.SYS_WRITE, file.Fd(), start+done, min(l.length-done, writeSize))
		if errno != 0 {
			return errno
		}
		done += n
	}
	sum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	if _, err := io.Copy(sum, io.NewSectionReader(file, 0, int64(l.length))); err != nil {
		return err
	}
	if sum.Sum32() != l.checksum {
		return errors.New("the code is not where the cache says")
	}
	// A fixed mapping that fails can leave a hole, so first see whether the folder allows execution.
	const protection = unix.PROT_READ | unix.PROT_EXEC
	trial, err := unix.Mmap(int(file.Fd()), 0, int(l.length), protection, unix.MAP_PRIVATE)
	if err != nil {
		return err
	}
	unreserve(trial)
	if _, _, errno := unix.Syscall6(unix.SYS_MMAP, start, l.length, protection, unix.MAP_PRIVATE|unix.MAP_FIXED, file.Fd(), 0); errno != 0 {
		return errno
	}
	return nil
}
