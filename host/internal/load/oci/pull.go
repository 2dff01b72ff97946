package oci

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"oras.land/oras-go/v2"
	"oras.land/oras-go/v2/content"
	"oras.land/oras-go/v2/registry/remote"
)

const (
	resolveTimeout  = 20 * time.Second
	downloadTimeout = 10 * time.Minute
	maxTextSize     = 8 << 20
)

// Image is a reference that has been resolved to its layers.
type Image struct {
	// Digest is that of the image's OCI manifest.
	Digest digest.Digest
	// Stale, if set, is why the registry could not be asked. The cache then gave its last answer.
	Stale error

	name   string
	repo   *remote.Repository
	layers []ocispec.Descriptor
	cache  *Cache
}

// Resolve looks an image up. It asks the registry about a tag every time, and about a digest only if
// the cache does not know it. cache may be nil.
func Resolve(ctx context.Context, name string, credentials Credentials, cache *Cache) (*Image, error) {
	repo, err := open(name, credentials)
	if err != nil {
		return nil, err
	}
	image := &Image{name: name, repo: repo, cache: cache}
	key := digest.FromString(repo.Reference.String())
	data := cache.get(key)
	if pinned, err := repo.Reference.Digest(); err != nil || pinned != pinned.Algorithm().FromBytes(data) {
		ctx, cancel := context.WithTimeout(ctx, resolveTimeout)
		defer cancel()
		_, fetched, err := oras.FetchBytes(ctx, repo, repo.Reference.Reference, oras.DefaultFetchBytesOptions)
		switch {
		case err == nil:
			data = fetched
			cache.put(key, data)
		case down(err) && json.Valid(data):
			image.Stale = explain("pulling", name, err)
		default:
			return nil, explain("pulling", name, err)
		}
	}
	var manifest ocispec.Manifest
	if err := json.Unmarshal(data, &manifest); err != nil {
		return nil, fmt.Errorf("pulling %s: its OCI manifest is not valid: %w", name, err)
	}
	image.Digest, image.layers = digest.FromBytes(data), manifest.Layers
	if _, ok := image.layer(mediaTypeModule); !ok {
		return nil, fmt.Errorf("%s has no layer of type %s, so it is not a Wasm artifact; publish the plugin with davit push", name, mediaTypeModule)
	}
	return image, nil
}

// Pinned returns the image's name with its digest.
func (i *Image) Pinned() string {
	if _, err := i.repo.Reference.Digest(); err == nil {
		return i.name
	}
	return i.name + "@" + i.Digest.String()
}

// ModuleDigest returns the digest of the module, without fetching it.
func (i *Image) ModuleDigest() string {
	layer, _ := i.layer(mediaTypeModule)
	return layer.Digest.String()
}

// Module returns the module, verified against its digest.
func (i *Image) Module(ctx context.Context, maxSize int64) ([]byte, error) {
	return i.fetch(ctx, mediaTypeModule, maxSize)
}

// Manifests returns the Plugin manifest and the CRDs that were pushed with the module. Either may be nil.
func (i *Image) Manifests(ctx context.Context) (plugin, crds []byte, err error) {
	plugin, err = i.fetch(ctx, mediaTypeManifest, maxTextSize)
	if err == nil {
		crds, err = i.fetch(ctx, mediaTypeCRDs, maxTextSize)
	}
	return plugin, crds, err
}

func (i *Image) layer(mediaType string) (ocispec.Descriptor, bool) {
	n := slices.IndexFunc(i.layers, func(l ocispec.Descriptor) bool { return l.MediaType == mediaType && l.Digest.Validate() == nil })
	if n < 0 {
		return ocispec.Descriptor{}, false
	}
	return i.layers[n], true
}

func (i *Image) fetch(ctx context.Context, mediaType string, maxSize int64) ([]byte, error) {
	layer, ok := i.layer(mediaType)
	if !ok {
		return nil, nil
	}
	if layer.Size > maxSize {
		return nil, fmt.Errorf("pulling %s: its %s layer has %d bytes, and the limit is %d MiB", i.name, mediaType, layer.Size, maxSize>>20)
	}
	if data := i.cache.get(layer.Digest); data != nil && layer.Digest.Algorithm().FromBytes(data) == layer.Digest {
		return data, nil
	}
	ctx, cancel := context.WithTimeout(ctx, downloadTimeout)
	defer cancel()
	data, err := content.FetchAll(ctx, i.repo, layer)
	if errors.Is(err, content.ErrMismatchedDigest) {
		return nil, fmt.Errorf("pulling %s: what the registry sent does not match the digest %s; push the image again", i.name, layer.Digest)
	} else if err != nil {
		return nil, explain("pulling", i.name, err)
	}
	i.cache.put(layer.Digest, data)
	return data, nil
}
