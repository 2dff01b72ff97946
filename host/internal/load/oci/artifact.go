// Package oci publishes and fetches plugins as OCI artifacts, in the layout of the CNCF Wasm working
// group: a Wasm config and one Wasm layer, followed here by layers for the manifest and the CRDs.
package oci

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"oras.land/oras-go/v2/errdef"
	"oras.land/oras-go/v2/registry"
	"oras.land/oras-go/v2/registry/remote"
	"oras.land/oras-go/v2/registry/remote/auth"
	"oras.land/oras-go/v2/registry/remote/errcode"
)

const (
	mediaTypeConfig   = "application/vnd.wasm.config.v0+json"
	mediaTypeModule   = "application/wasm"
	mediaTypeManifest = "application/vnd.davit.plugin.v1+yaml"
	mediaTypeCRDs     = "application/vnd.davit.crds.v1+yaml"
)

// Credentials returns the login for a registry. Nil means none.
type Credentials = auth.CredentialFunc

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

var transport = func() http.RoundTripper {
	t := http.DefaultTransport.(*http.Transport).Clone()
	t.DialContext = (&net.Dialer{Timeout: 10 * time.Second}).DialContext
	t.ResponseHeaderTimeout = time.Minute
	t.DisableKeepAlives = true // pulls are rare
	return t
}()

// open returns the repository of an image. Registries on loopback are spoken to without TLS.
func open(image string, credentials Credentials) (*remote.Repository, error) {
	ref, err := ParseReference(image)
	if err != nil {
		return nil, fmt.Errorf("an image %w", err)
	}
	host := (&url.URL{Host: ref.Registry}).Hostname()
	return &remote.Repository{
		Reference: ref,
		PlainHTTP: host == "localhost" || net.ParseIP(host).IsLoopback(),
		Client: &auth.Client{
			Client:     &http.Client{Transport: transport},
			Header:     http.Header{"User-Agent": {"davit"}},
			Cache:      auth.NewCache(),
			Credential: credentials,
		},
	}, nil
}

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
	switch {
	case refused(err):
		fix = "; give a host credentials in spec.module.pullSecrets, and the davit command with docker login"
	case errors.Is(err, errdef.ErrNotFound):
		fix = "; check the name and tag, or publish it with davit push"
	case down(err):
		fix = "; check that the registry is up and can be reached from here"
	}
	return fmt.Errorf("%s %s: %w%s", doing, image, err, fix)
}
