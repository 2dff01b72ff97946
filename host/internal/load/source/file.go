package source

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/davit-run/davit/host/internal/wasm/engine"
)

// ReadModule returns the content of a module's file, and its digest.
func ReadModule(path string) (wasm []byte, sum string, err error) {
	if err := checkModuleFile(path); err != nil {
		return nil, "", err
	}
	if wasm, err = os.ReadFile(path); err != nil {
		return nil, "", err
	}
	return wasm, digest.FromBytes(wasm).String(), nil
}

func checkModuleFile(path string) error {
	switch info, err := os.Stat(path); {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%s does not exist; make it with davit build, or correct the path, which is relative to the manifest", path)
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a file; name the .wasm file", path)
	case info.Size() > engine.MaxModuleSize:
		return fmt.Errorf("%s has %d bytes, and the limit for a module is %d MiB", path, info.Size(), engine.MaxModuleSize>>20)
	}
	return nil
}

type moduleFile struct {
	digest string
	err    error
}

func digestModule(path string) moduleFile {
	if err := checkModuleFile(path); err != nil {
		return moduleFile{err: err}
	}
	f, err := os.Open(path)
	if err != nil {
		return moduleFile{err: err}
	}
	defer f.Close()
	sum, err := digest.FromReader(f)
	return moduleFile{sum.String(), err}
}

// fileCache remembers a value for each file until the file changes.
type fileCache[T any] struct {
	kept, used map[string]cachedFile[T]
}

type cachedFile[T any] struct {
	info  fs.FileInfo
	value T
	// provisional marks a file that was read so soon after a write that the next write could leave it
	// with the same time.
	provisional bool
}

func (c *fileCache[T]) get(path string, read func(path string) T) T {
	info, err := os.Stat(path)
	if err != nil {
		return read(path)
	}
	entry, ok := c.kept[path]
	unchanged := ok && os.SameFile(entry.info, info) && entry.info.Size() == info.Size() &&
		entry.info.Mode() == info.Mode() && entry.info.ModTime().Equal(info.ModTime())
	if !unchanged || entry.provisional {
		entry = cachedFile[T]{info: info, provisional: time.Since(info.ModTime()).Abs() < time.Second}
		entry.value = read(path)
	}
	if c.used == nil {
		c.used = map[string]cachedFile[T]{}
	}
	c.used[path] = entry
	return entry.value
}

func (c *fileCache[T]) forget(path string) { delete(c.kept, filepath.Clean(path)) }

// sweep forgets the files that have not been asked for since the last sweep.
func (c *fileCache[T]) sweep() { c.kept, c.used = c.used, nil }
