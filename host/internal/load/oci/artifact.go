// Package oci publishes and fetches plugins as OCI artifacts, in the layout of the CNCF Wasm working
// group: one Wasm layer, and a Wasm config that here also holds the manifest and the CRDs.
package oci

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/opencontainers/go-digest"
	"oras.land/oras-go/v2/errdef"
	"oras.land/oras-go/v2/registry"
	"oras.land/oras-go/v2/registry/remote/auth"
	"oras.land/oras-go/v2/registry/remote/errcode"
)

const (
	mediaTypeConfig = "application/vnd.wasm.config.v0+json"
	mediaTypeModule = "application/wasm"
	// Images of the first release have the manifest and the CRDs in layers of these types.
	mediaTypeManifest = "application/vnd.davit.plugin.v1+yaml"
	mediaTypeCRDs     = "application/vnd.davit.crds.v1+yaml"
)

// config is an image's config. The layout allows no second layer, so the plugin's YAML travels here,
// where the image's digest and signature cover it.
type config struct {
	Created      time.Time       `json:"created"`
	Architecture string          `json:"architecture"`
	OS           string          `json:"os"`
	LayerDigests []digest.Digest `json:"layerDigests"`
	Manifest     string          `json:"dev.davit.plugin,omitempty"`
	CRDs         string          `json:"dev.davit.crds,omitempty"`
}

// ParseReference parses REGISTRY/REPOSITORY with a tag, a digest or both, and an optional oci://.
// Its error does not quote the text, which might hold a password.
func ParseReference(text string) (registry.Reference, error) {
	ref, err := registry.ParseReference(strings.TrimPrefix(text, "oci://"))
	hasRegistry := strings.ContainsAny(ref.Registry, ".:") || ref.Registry == "localhost"
	if err != nil || !hasRegistry || ref.Reference == "" {
		return ref, errors.New("must be a registry, a lower-case repository and a tag or digest, as in registry.example.com/plugins/website:v1")
	}
	return ref, nil
}

// Within reports whether a repository, such as example.com/team/app, is prefix or lies below it.
func Within(repository, prefix string) bool {
	return strings.HasPrefix(strings.ToLower(repository)+"/", strings.ToLower(strings.TrimSuffix(prefix, "/"))+"/")
}

// CheckPrefix checks a registry with an optional path.
func CheckPrefix(prefix string) error {
	ref, err := ParseReference(strings.TrimSuffix(prefix, "/") + "/any:any")
	if err != nil || ref.Reference != "any" || strings.Contains(prefix, "://") {
		return errors.New("must be a registry with an optional path, as in registry.example.com/plugins, and no scheme, tag or wildcard")
	}
	return nil
}

// RepositoryOf returns an image's name without its tag and digest.
func RepositoryOf(ref registry.Reference) string { return ref.Registry + "/" + ref.Repository }

func refused(err error) bool {
	response, ok := errors.AsType[*errcode.ErrorResponse](err)
	return errors.Is(err, auth.ErrBasicCredentialNotFound) ||
		ok && (response.StatusCode == http.StatusUnauthorized || response.StatusCode == http.StatusForbidden)
}

// down reports whether the registry is unreachable or overloaded, as opposed to refusing.
func down(err error) bool {
	if response, ok := errors.AsType[*errcode.ErrorResponse](err); ok {
		return response.StatusCode >= http.StatusInternalServerError || response.StatusCode == http.StatusTooManyRequests
	}
	_, network := errors.AsType[*url.Error](err)
	return network || errors.Is(err, context.DeadlineExceeded)
}

// explain adds what to change to an error from a registry.
func explain(doing, image string, err error) error {
	fix := ""
	_, unknownCA := errors.AsType[x509.UnknownAuthorityError](err)
	switch {
	case unknownCA:
		fix = "; give a host the registry's CA with --registry-ca, and the davit command with SSL_CERT_FILE"
	case refused(err):
		fix = "; give a host credentials in spec.module.pullSecrets, and the davit command with docker login"
	case errors.Is(err, errdef.ErrNotFound):
		fix = "; check the name and tag, or publish it with davit push"
	case down(err):
		fix = "; check that the registry is up and can be reached from here"
	}
	return fmt.Errorf("%s %s: %w%s", doing, image, err, fix)
}
