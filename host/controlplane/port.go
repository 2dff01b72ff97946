package controlplane

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strconv"

	"github.com/gofrs/flock"
)

// port is a loopback port that stays ours while nothing listens on it, as during a restart of the
// API server: it lies below the range that the kernel hands out, and a file lock keeps other control
// planes off it.
type port struct {
	number int
	lock   *flock.Flock
}

func reservePort() (*port, error) {
	const first, count = 21000, 500
	dir, err := cacheDir()
	if err != nil {
		return nil, err
	}
	dir = filepath.Join(dir, "ports")
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return nil, err
	}
	for _, offset := range rand.Perm(count) {
		name := strconv.Itoa(first + offset)
		lock := flock.New(filepath.Join(dir, name))
		if locked, err := lock.TryLock(); err != nil {
			return nil, fmt.Errorf("reserving a port: %w", err)
		} else if !locked {
			continue
		}
		if listener, err := net.Listen("tcp", "127.0.0.1:"+name); err == nil {
			return &port{first + offset, lock}, listener.Close()
		}
		_ = lock.Unlock()
	}
	return nil, errors.New("no port from 21000 to 21499 is free on 127.0.0.1")
}

func (p *port) release() {
	if p != nil {
		_ = p.lock.Unlock()
	}
}
