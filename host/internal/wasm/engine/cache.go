package engine

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/davit-run/davit/host/internal/wasm/guard"
	"github.com/davit-run/davit/host/internal/wasm/pinned"
)

const (
	// maxCacheSize is the size to which the cache is trimmed. Entries of open modules always stay.
	maxCacheSize = 1 << 30
	guardedFile  = "guarded.wasm"
)

// cache keeps one folder for each module, with its guarded bytes and wazero's native code. Each file
// has a checksum beside it. Any part may be damaged or deleted at any time, also by another process.
type cache struct {
	dir       string
	temporary bool
	limit     int64
	log       *slog.Logger

	mu      sync.Mutex
	entries map[string]*entry // those of open modules
}

type entry struct {
	users int
	turn  *semaphore.Weighted // held while it is read or filled, so that equal modules compile once
}

// openCache succeeds even if the folder cannot be made, since modules can run without it.
func openCache(dir string, log *slog.Logger) *cache {
	c := &cache{dir: filepath.Join(dir, "compiled"), temporary: dir == "", limit: maxCacheSize, log: log, entries: map[string]*entry{}}
	var err error
	if c.temporary {
		c.dir, err = os.MkdirTemp("", "davit-compiled-")
	} else {
		err = os.MkdirAll(c.dir, 0o700)
	}
	if err != nil {
		c.warnUnwritable(err)
		c.dir, c.temporary = os.DevNull, false // nothing can be read or written under it
	}
	return c
}

func (c *cache) warnUnwritable(err error) {
	c.log.Warn("cannot write to the compile cache, so plugins load slowly; set --cache-dir to a folder that is writable and has room", "error", err)
}

func (c *cache) close() {
	if c.temporary {
		c.remove(c.dir)
	}
}

func (c *cache) remove(path string) {
	if err := os.RemoveAll(path); err != nil {
		c.log.Warn("cannot remove part of the compile cache", "error", err)
	}
}

func cacheKey(wasm []byte) string {
	sum := sha256.Sum256(wasm)
	return hex.EncodeToString(sum[:]) + "-" + guard.Version
}

// guarded returns the guarded bytes of an entry, or nil.
func (c *cache) guarded(key string) []byte {
	path := filepath.Join(c.dir, key, guardedFile)
	data, err := os.ReadFile(path)
	if err != nil || !checksumMatches(path, bytes.NewReader(data)) {
		return nil
	}
	return data
}

// inspect removes the damaged files of an entry, and returns its folder and the size of its native code.
// The folder is empty if a damaged file cannot be removed.
func (c *cache) inspect(key string) (dir string, native int64) {
	dir = filepath.Join(c.dir, key)
	for _, path := range cachedFiles(dir) {
		if !intact(path) {
			c.log.Debug("discarding a damaged file of the compile cache", "path", path)
			c.remove(path)
			c.remove(path + checksumSuffix)
			if !missing(path) {
				return "", 0
			}
		} else if info, err := os.Stat(path); err == nil && info.Name() != guardedFile {
			native += info.Size()
		}
	}
	return dir, native
}

// keep completes the entry of a module whose code has just been written or read.
func (c *cache) keep(s *stored) {
	grew, err := complete(filepath.Join(c.dir, s.key), s.reader)
	if grew {
		if err != nil {
			c.warnUnwritable(err)
		}
		c.trim()
	}
}

// trim removes the least recently used entries until the cache fits its limit.
func (c *cache) trim() {
	var entries []fs.FileInfo
	folders, _ := os.ReadDir(c.dir) // what cannot be listed cannot be trimmed
	for _, folder := range folders {
		if info, err := folder.Info(); err == nil && folder.IsDir() {
			entries = append(entries, info)
		}
	}
	slices.SortFunc(entries, func(a, b fs.FileInfo) int { return a.ModTime().Compare(b.ModTime()) })
	total := folderSize(c.dir)
	for _, old := range entries {
		c.mu.Lock()
		open := c.entries[old.Name()] != nil
		c.mu.Unlock()
		if dir := filepath.Join(c.dir, old.Name()); total > c.limit && !open {
			total -= folderSize(dir)
			c.remove(dir)
		}
	}
}

func folderSize(dir string) (total int64) {
	for _, path := range cachedFiles(dir) {
		if info, err := os.Stat(path); err == nil {
			total += info.Size()
		}
	}
	return total
}

// stored is an open module's use of the cache. It has a copy of the guarded bytes, so that the module
// can wake whatever happens to the cache: in a file with no name, or in memory if none can be written.
type stored struct {
	*entry
	cache *cache
	key   string
	size  int64
	file  *os.File
	data  []byte
}

func (c *cache) store(key string, guarded []byte) *stored {
	s := &stored{cache: c, key: key, size: int64(len(guarded))}
	c.mu.Lock()
	if c.entries[key] == nil {
		c.entries[key] = &entry{turn: semaphore.NewWeighted(1)}
	}
	s.entry = c.entries[key]
	s.users++
	c.mu.Unlock()

	_ = os.MkdirAll(c.dir, 0o700) // if it was deleted; CreateTemp reports a failure
	var err error
	s.file, err = os.CreateTemp(c.dir, "open-*"+pinned.PartialSuffix)
	if err == nil {
		_ = os.Remove(s.file.Name()) // where an open file cannot be removed, closeFile does it
		_, err = s.file.Write(guarded)
	}
	if err != nil {
		s.closeFile()
		s.data = bytes.Clone(guarded) // without spare capacity
	}
	return s
}

func (s *stored) reader() io.Reader {
	if s.file == nil {
		return bytes.NewReader(s.data)
	}
	return io.NewSectionReader(s.file, 0, s.size)
}

func (s *stored) read() ([]byte, error) {
	data := make([]byte, s.size)
	if _, err := io.ReadFull(s.reader(), data); err != nil {
		return nil, fmt.Errorf("reading the module back: %w", err)
	}
	return data, nil
}

func (s *stored) closeFile() {
	if s.file != nil {
		_ = s.file.Close() // its content is no longer wanted
		s.cache.remove(s.file.Name())
		s.file = nil
	}
}

func (s *stored) close() {
	s.closeFile()
	s.cache.mu.Lock()
	defer s.cache.mu.Unlock()
	s.users--
	if s.users == 0 {
		delete(s.cache.entries, s.key)
	}
}
