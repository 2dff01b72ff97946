package engine

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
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

func openCache(dir string, log *slog.Logger) (*cache, error) {
	c := &cache{dir: filepath.Join(dir, "compiled"), temporary: dir == "", limit: maxCacheSize, log: log, entries: map[string]*entry{}}
	var err error
	if c.temporary {
		c.dir, err = os.MkdirTemp("", "davit-compiled-")
	} else {
		err = os.MkdirAll(c.dir, 0o700)
	}
	if err != nil {
		return nil, unwritable(err)
	}
	return c, nil
}

func unwritable(err error) error {
	return fmt.Errorf("writing to the compile cache: %w; set the cache folder to one that is writable and has room", err)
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

// with runs compile on an entry's folder, after removing the files in it that are damaged.
func (c *cache) with(ctx context.Context, key string, guarded []byte, compile func(dir string) error) error {
	c.mu.Lock()
	turn := c.entries[key].turn
	c.mu.Unlock()
	if err := turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer turn.Release(1)

	dir := filepath.Join(c.dir, key)
	for _, path := range cachedFiles(dir) {
		if !intact(path) {
			c.log.Debug("discarding a damaged file of the compile cache", "path", path)
			c.remove(path)
			c.remove(path + checksumSuffix)
		}
	}
	if err := compile(dir); err != nil {
		if ctx.Err() == nil {
			c.remove(dir)
		}
		return err
	}
	grew, err := complete(dir, guarded)
	if err != nil {
		c.log.Warn("cannot complete an entry of the compile cache", "error", err)
	}
	if grew {
		c.trim()
	}
	return nil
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

// stored is an open module's use of the cache. It has a copy of the guarded bytes in a file with no
// name, so that the module can wake whatever happens to the cache.
type stored struct {
	cache *cache
	key   string
	file  *os.File
	size  int
}

func (c *cache) store(key string, guarded []byte) (*stored, error) {
	if err := os.MkdirAll(c.dir, 0o700); err != nil {
		return nil, unwritable(err)
	}
	file, err := os.CreateTemp(c.dir, "open-*"+pinned.PartialSuffix)
	if err != nil {
		return nil, unwritable(err)
	}
	_ = os.Remove(file.Name()) // where an open file cannot be removed, close does it
	s := &stored{cache: c, key: key, file: file, size: len(guarded)}
	c.mu.Lock()
	if c.entries[key] == nil {
		c.entries[key] = &entry{turn: semaphore.NewWeighted(1)}
	}
	c.entries[key].users++
	c.mu.Unlock()
	if _, err := file.Write(guarded); err != nil {
		s.close()
		return nil, unwritable(err)
	}
	return s, nil
}

func (s *stored) read() ([]byte, error) {
	data := make([]byte, s.size)
	if _, err := s.file.ReadAt(data, 0); err != nil {
		return nil, fmt.Errorf("reading the module back: %w", err)
	}
	return data, nil
}

func (s *stored) close() {
	_ = s.file.Close() // its content is no longer wanted
	s.cache.remove(s.file.Name())
	s.cache.mu.Lock()
	defer s.cache.mu.Unlock()
	e := s.cache.entries[s.key]
	e.users--
	if e.users == 0 {
		delete(s.cache.entries, s.key)
	}
}
