package oci

import (
	"bytes"
	"context"
	"encoding/json"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"oras.land/oras-go/v2"
	"oras.land/oras-go/v2/content"
	"oras.land/oras-go/v2/registry/remote"
)

// Artifact is the content of a plugin's image.
type Artifact struct {
	Name     string
	Module   []byte
	Manifest []byte // YAML
	CRDs     []byte // YAML documents, or nil
}

// Push publishes an artifact and returns the image's digest, which depends on the content alone.
func Push(ctx context.Context, image string, a Artifact, credentials Credentials) (string, error) {
	repo, err := open(image, credentials)
	if err != nil {
		return "", err
	}
	pushed, err := push(ctx, repo, a)
	if err != nil {
		return "", explain("pushing", image, err)
	}
	return pushed.Digest.String(), nil
}

func push(ctx context.Context, repo *remote.Repository, a Artifact) (none ocispec.Descriptor, err error) {
	manifest := ocispec.Manifest{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: ocispec.MediaTypeImageManifest}
	config := struct {
		Architecture string          `json:"architecture"`
		OS           string          `json:"os"`
		LayerDigests []digest.Digest `json:"layerDigests"`
	}{Architecture: "wasm", OS: "wasip1"}
	for _, layer := range []struct {
		mediaType, title string
		data             []byte
	}{
		{mediaTypeModule, a.Name + ".wasm", a.Module},
		{mediaTypeManifest, "plugin.yaml", a.Manifest},
		{mediaTypeCRDs, "crds.yaml", a.CRDs},
	} {
		if len(layer.data) == 0 {
			continue
		}
		blob, err := pushBlob(ctx, repo, layer.mediaType, layer.data)
		if err != nil {
			return none, err
		}
		blob.Annotations = map[string]string{ocispec.AnnotationTitle: layer.title}
		manifest.Layers, config.LayerDigests = append(manifest.Layers, blob), append(config.LayerDigests, blob.Digest)
	}
	data, _ := json.Marshal(config) // it has only strings
	manifest.Config, err = pushBlob(ctx, repo, mediaTypeConfig, data)
	if err != nil {
		return none, err
	}
	data, _ = json.Marshal(manifest) // it has only strings and numbers
	return oras.TagBytes(ctx, repo, manifest.MediaType, data, repo.Reference.Reference)
}

func pushBlob(ctx context.Context, repo *remote.Repository, mediaType string, data []byte) (ocispec.Descriptor, error) {
	blob := content.NewDescriptorFromBytes(mediaType, data)
	if exists, err := repo.Exists(ctx, blob); exists || err != nil {
		return blob, err
	}
	return blob, repo.Push(ctx, blob, bytes.NewReader(data))
}
