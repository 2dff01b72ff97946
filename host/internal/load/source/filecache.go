package source

import (
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// fileCache remembers a value for each file until the file changes.
type fileCache[T any] struct {
	previous, current map[string]cachedFile[T] // the files of the last scan, and of this one
}

type cachedFile[T any] struct {
	info  fs.FileInfo
	value T
	err   error
	// provisional marks a file that was read within a second of a write. On a file system with coarse
	// times, another write could follow and leave the time unchanged.
	provisional bool
}

func (c *fileCache[T]) get(path string, read func(path string) (T, error)) (T, error) {
	info, err := os.Stat(path)
	if err != nil {
		return read(path)
	}
	entry, ok := c.previous[path]
	unchanged := ok && os.SameFile(entry.info, info) && entry.info.Size() == info.Size() &&
		entry.info.Mode() == info.Mode() && entry.info.ModTime().Equal(info.ModTime())
	if !unchanged || entry.provisional {
		entry = cachedFile[T]{info: info, provisional: time.Since(info.ModTime()).Abs() < time.Second}
		entry.value, entry.err = read(path)
	}
	if c.current == nil {
		c.current = map[string]cachedFile[T]{}
	}
	c.current[path] = entry
	return entry.value, entry.err
}

func (c *fileCache[T]) forget(path string) { delete(c.previous, filepath.Clean(path)) }

// sweep forgets the files that have not been asked for since the last sweep.
func (c *fileCache[T]) sweep() { c.previous, c.current = c.current, nil }
