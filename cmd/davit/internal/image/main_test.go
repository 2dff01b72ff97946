package main

import (
	"archive/tar"
	"bytes"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/validate"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestEachArchitecturePullsItsOwnBinary(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("DOCKER_CONFIG", dir)
	t.Setenv("HOME", dir)
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	image, architectures := server.Listener.Addr().String()+"/davit:v1", []string{"amd64", "arm64"}
	args := []string{filepath.Join(dir, "layout")}
	for _, arch := range architectures {
		must(0, os.WriteFile(filepath.Join(dir, arch), []byte("code for "+arch), 0o600))
		args = append(args, arch+"="+filepath.Join(dir, arch))
	}
	var indexes [2][]byte
	for i := range indexes {
		must(0, run("v1", image, args))
		indexes[i] = must(os.ReadFile(filepath.Join(dir, "layout", "index.json")))
	}
	if !bytes.Equal(indexes[0], indexes[1]) {
		t.Errorf("the same binaries gave %s and %s", indexes[0], indexes[1])
	}
	for _, arch := range architectures {
		pulled := must(remote.Image(must(name.ParseReference(image)), remote.WithPlatform(v1.Platform{OS: "linux", Architecture: arch})))
		must(0, validate.Image(pulled))
		files, archive := map[string][]byte{}, tar.NewReader(mutate.Extract(pulled))
		for header, err := archive.Next(); err == nil; header, err = archive.Next() {
			files["/"+header.Name] = must(io.ReadAll(archive))
		}
		config := must(pulled.ConfigFile())
		if got := string(files[config.Config.Entrypoint[0]]); got != "code for "+arch || config.Architecture != arch {
			t.Errorf("for %s got %q, marked as %s", arch, got, config.Architecture)
		}
		if n := bytes.Count(files["/etc/ssl/certs/ca-certificates.crt"], []byte("BEGIN CERTIFICATE")); n < 50 {
			t.Errorf("the image has %d CAs", n)
		}
	}
}
