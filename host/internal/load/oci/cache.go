package oci

import (
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/opencontainers/go-digest"
)

// Cache keeps what was pulled in a folder, and drops the least recently used files when they exceed
// MaxBytes. Several processes may share the folder. A cache that fails only costs another pull.
type Cache struct {
	Dir      string
	MaxBytes int64
	Log      *slog.Logger
}

func (c *Cache) path(key digest.Digest) string { return filepath.Join(c.Dir, key.Encoded()) }

func (c *Cache) get(key digest.Digest) []byte {
	if c == nil {
		return nil
	}
	_ = os.Chtimes(c.path(key), time.Time{}, time.Now())
	data, _ := os.ReadFile(c.path(key))
	return data
}

func (c *Cache) put(key digest.Digest, data []byte) {
	if c == nil || int64(len(data)) > c.MaxBytes {
		return
	}
	if err := c.write(key, data); err != nil {
		c.Log.Warn("cannot cache an image, so a restart will need the registry; make --cache-dir writable", "error", err)
	}
}

func (c *Cache) write(key digest.Digest, data []byte) error {
	if err := os.MkdirAll(c.Dir, 0o700); err != nil {
		return err
	}
	c.shrink(c.MaxBytes - int64(len(data)))
	f, err := os.CreateTemp(c.Dir, "partial-")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = f.Write(data)
	if err := errors.Join(err, f.Close(), os.Chtimes(f.Name(), time.Time{}, time.Now())); err != nil {
		return err
	}
	return os.Rename(f.Name(), c.path(key))
}

func (c *Cache) shrink(room int64) {
	entries, _ := os.ReadDir(c.Dir)
	var files []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, file := range files {
		if file.Size() > room {
			_ = os.Remove(filepath.Join(c.Dir, file.Name()))
		} else {
			room -= file.Size()
		}
	}
}
