//go:build amd64 || arm64

package engine

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// minPaged is the least code that is worth a file.
const minPaged = 1 << 20

// writeSize is small because Linux caches a large write in large pieces, and maps each piece whole.
const writeSize = 32 << 10

// pageFromFile replaces the anonymous memory that holds a module's native code with a mapping of a
// nameless file in dir that has the same bytes. As with any program, only the pages that run are then
// resident. Most of a Go guest's code never does.
//
// wazero does not say where its code is. The place is worked out from landmark, an address in the last
// function, and from the layout in one of the cached files. Nothing is mapped unless the checksum of
// the memory at that place is the one in the file. wazero unmaps the region as before.
func pageFromFile(landmark uintptr, cached []string, dir string) error {
	err := errors.New("the cache holds no large piece of code")
	for _, path := range cached {
		l, ok := readLayout(path)
		if !ok || l.length < minPaged {
			continue
		}
		// The code starts on a page, and its last function is shorter than one.
		start := (landmark - l.lastFunction) &^ uintptr(os.Getpagesize()-1)
		if err = remap(start, l, dir); err == nil {
			break
		}
	}
	return err
}

// layout describes the code in a file of wazero's cache.
type layout struct {
	lastFunction, length uintptr
	checksum             []byte
}

// readLayout reads such a file: a magic word, a version, the offsets of the functions, the length of
// the code, the code and its checksum.
func readLayout(path string) (layout, bool) {
	const magic = "WAZEVO"
	file, err := os.Open(path)
	if err != nil {
		return layout{}, false
	}
	defer file.Close()
	read := func(offset, n int64) []byte {
		b := make([]byte, n)
		if _, failed := file.ReadAt(b, offset); failed != nil {
			err = failed
		}
		return b
	}
	order := binary.LittleEndian
	head := read(0, int64(len(magic))+1)
	counted := int64(len(head)) + int64(head[len(magic)])
	code := counted + 4 + 8*int64(order.Uint32(read(counted, 4))) + 8
	l := layout{lastFunction: uintptr(order.Uint64(read(code-16, 8))), length: uintptr(order.Uint64(read(code-8, 8)))}
	sum := order.Uint32(read(code+int64(l.length), 4))
	l.checksum = binary.BigEndian.AppendUint32(nil, sum)
	return l, err == nil && bytes.HasPrefix(head, []byte(magic)) && l.lastFunction < l.length
}

func remap(start uintptr, l layout, dir string) error {
	file, err := os.CreateTemp(dir, "code-*"+partialSuffix)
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
	sum := crc32.New(castagnoli)
	if _, err := io.Copy(sum, io.NewSectionReader(file, 0, int64(l.length))); err != nil {
		return err
	}
	if !bytes.Equal(sum.Sum(nil), l.checksum) {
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
