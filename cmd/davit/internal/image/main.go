// Command image packs static davit binaries into a container image, with no Docker and no base image.
// "make image" runs it.
//
//	image [-version VERSION] [-push IMAGE] FOLDER ARCH=BINARY...
//
// FOLDER becomes an OCI image layout. The same binaries always give the same digest.
package main

import (
	"archive/tar"
	"bytes"
	"encoding/pem"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// user is the ID of the user nonroot, and of its group. The Dockerfile has the same.
const user = 65532

func main() {
	version := flag.String("version", "devel", "the image's version, and its tag in the layout")
	push := flag.String("push", "", "also push it under this name, with the logins of docker login")
	flag.Parse()
	if err := run(*version, *push, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run(version, push string, args []string) error {
	if len(args) < 2 {
		return errors.New("name a folder, and at least one ARCH=BINARY")
	}
	var index v1.ImageIndex = empty.Index
	for _, arg := range args[1:] {
		arch, binary, _ := strings.Cut(arg, "=")
		image, err := build(version, arch, binary)
		if err != nil {
			return fmt.Errorf("building the image for %s: %w", arch, err)
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}}})
	}
	tagged := mutate.IndexAddendum{Add: index, Descriptor: v1.Descriptor{Annotations: map[string]string{ocispec.AnnotationRefName: version}}}
	if _, err := layout.Write(args[0], mutate.AppendManifests(empty.Index, tagged)); err != nil || push == "" {
		return err
	}
	ref, err := name.ParseReference(push, name.StrictValidation)
	if err != nil {
		return fmt.Errorf("the image must have a registry and a tag, as in registry.example.com/davit:v1: %w", err)
	}
	if err := remote.WriteIndex(ref, index, remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		return fmt.Errorf("pushing %s: %w", push, err)
	}
	digest, err := index.Digest()
	fmt.Printf("%s@%s\n", push, digest)
	return err
}

func build(version, arch, binary string) (v1.Image, error) {
	program, err := os.ReadFile(binary)
	if err != nil {
		return nil, err
	}
	files, err := filesystem(program)
	if err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files)), nil }
	layer, err := tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	image, err := mutate.ConfigFile(mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON), &v1.ConfigFile{
		OS: "linux", Architecture: arch, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			User:         fmt.Sprintf("%d:%[1]d", user),
			Env:          []string{"PATH=/usr/local/bin", "HOME=/home/nonroot"},
			Entrypoint:   []string{"/usr/local/bin/davit"},
			Cmd:          []string{"run", "--admin-addr=:8080"},
			ExposedPorts: map[string]struct{}{"8080/tcp": {}},
			Labels:       map[string]string{ocispec.AnnotationTitle: "davit", ocispec.AnnotationVersion: version},
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(image, layer)
}

// filesystem returns the image's one layer as a tar archive. A name that ends in a slash is a folder.
func filesystem(program []byte) ([]byte, error) {
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	for _, f := range []struct {
		name    string
		mode    int64
		owner   int
		content []byte
	}{
		{"etc/", 0o755, 0, nil},
		{"etc/group", 0o644, 0, fmt.Appendf(nil, "root:x:0:\nnonroot:x:%d:\n", user)},
		{"etc/passwd", 0o644, 0, fmt.Appendf(nil, "root:x:0:0::/:/sbin/nologin\nnonroot:x:%d:%[1]d::/home/nonroot:/sbin/nologin\n", user)},
		{"etc/ssl/", 0o755, 0, nil},
		{"etc/ssl/certs/", 0o755, 0, nil},
		{"etc/ssl/certs/ca-certificates.crt", 0o644, 0, publicRoots()},
		{"home/", 0o755, 0, nil},
		{"home/nonroot/", 0o700, user, nil},
		{"tmp/", 0o1777, 0, nil},
		{"usr/", 0o755, 0, nil},
		{"usr/local/", 0o755, 0, nil},
		{"usr/local/bin/", 0o755, 0, nil},
		{"usr/local/bin/davit", 0o755, 0, program},
	} {
		if err := archive.WriteHeader(&tar.Header{Name: f.name, Mode: f.mode, Uid: f.owner, Gid: f.owner, Size: int64(len(f.content))}); err != nil {
			return nil, err
		}
		if _, err := archive.Write(f.content); err != nil {
			return nil, err
		}
	}
	err := archive.Close()
	return out.Bytes(), err
}

// publicRoots returns Mozilla's CAs, and not those of the machine that builds. A root that Mozilla trusts only
// in part is left out, since PEM cannot say so.
func publicRoots() (text []byte) {
	for root := range bundle.Roots() {
		if root.Constraint == nil {
			text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return text
}
