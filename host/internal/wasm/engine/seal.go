package engine

import (
	"bytes"
	"errors"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// A seal is a file that holds the checksum of another. wazero checks the code in its cache, but not
// the table of functions' offsets, and it would jump to whatever a damaged one says.
const (
	sealSuffix    = ".crc"
	partialSuffix = ".tmp" // wazero's too
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(data []byte) []byte {
	h := crc32.New(castagnoli)
	h.Write(data)
	return h.Sum(nil)
}

func fileChecksum(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	h := crc32.New(castagnoli)
	_, err = io.Copy(h, file)
	return h.Sum(nil), err
}

func sealedWith(path string, sum []byte) bool {
	want, err := os.ReadFile(path + sealSuffix)
	return err == nil && bytes.Equal(want, sum)
}

func intact(path string) bool {
	sum, err := fileChecksum(path)
	return err == nil && sealedWith(path, sum)
}

// walkFiles visits the files under dir that can be listed.
func walkFiles(dir string, visit func(path string, file fs.DirEntry)) {
	_ = filepath.WalkDir(dir, func(path string, file fs.DirEntry, err error) error {
		if err == nil && !file.IsDir() {
			visit(path, file)
		}
		return nil
	})
}

// cachedFiles lists the files of an entry that need a seal.
func cachedFiles(dir string) (paths []string) {
	walkFiles(dir, func(path string, _ fs.DirEntry) {
		if !strings.HasSuffix(path, sealSuffix) && !strings.HasSuffix(path, partialSuffix) {
			paths = append(paths, path)
		}
	})
	return paths
}

func missing(path string) bool {
	_, err := os.Stat(path)
	return err != nil
}

// seal completes an entry after a compilation, marks it as used, and says whether it has new files.
func seal(dir string, guarded []byte) (grew bool, err error) {
	if path := filepath.Join(dir, guardedFile); missing(path) {
		grew = true
		// The seal comes from memory and goes first, so a file that is half written never passes.
		err = errors.Join(os.WriteFile(path+sealSuffix, checksum(guarded), 0o600), os.WriteFile(path, guarded, 0o600))
	}
	for _, path := range cachedFiles(dir) {
		if missing(path+sealSuffix) && filepath.Base(path) != guardedFile {
			grew = true
			sum, failed := fileChecksum(path)
			if failed == nil {
				failed = os.WriteFile(path+sealSuffix, sum, 0o600)
			}
			err = errors.Join(err, failed)
		}
	}
	now := time.Now()
	return grew, errors.Join(err, os.Chtimes(dir, now, now))
}
