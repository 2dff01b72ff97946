package oci

import (
	"crypto/x509"
	"errors"
	"fmt"
	"strings"

	"oras.land/oras-go/v2/registry"

	"github.com/davit-run/davit/host/internal/load/document"
)

// Client pulls images. Its zero value has no cache and no mirrors, and trusts the system's CAs.
type Client struct {
	Cache   *Cache
	Mirrors []Mirror
	// CAFile names PEM certificates to trust beside the system's. It is read for each image, so it can be replaced.
	CAFile string
}

// Mirror serves at To the repositories that are named as lying within From.
type Mirror struct {
	From, To string
	// TLS is set if To was written with https://, which only matters on loopback.
	TLS bool
}

// ParseMirrors reads pairs such as example.com=mirror.example.net/example, with commas between them.
func ParseMirrors(text string) (mirrors []Mirror, err error) {
	for pair := range strings.SplitSeq(text, ",") {
		if strings.TrimSpace(pair) == "" {
			continue
		}
		from, to, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, errors.New("must be pairs of REGISTRY[/PATH]=MIRROR[/PATH], with commas between them")
		}
		to, tls := strings.CutPrefix(strings.TrimSpace(to), "https://")
		m := Mirror{From: strings.TrimSuffix(strings.TrimSpace(from), "/"), To: strings.TrimSuffix(to, "/"), TLS: tls}
		for _, prefix := range []string{m.From, m.To} {
			if err := CheckPrefix(prefix); err != nil {
				return nil, fmt.Errorf("each side of pair %d %w", len(mirrors)+1, err)
			}
		}
		mirrors = append(mirrors, m)
	}
	return mirrors, nil
}

// Roots returns the CAs to trust, or nil for the system's alone.
func (c *Client) Roots() (*x509.CertPool, error) {
	if c.CAFile == "" {
		return nil, nil
	}
	text, err := document.ReadFile(c.CAFile)
	if err != nil {
		return nil, fmt.Errorf("reading the registries' CAs: %w; correct --registry-ca", err)
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	if !roots.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("%s holds no certificate; give --registry-ca PEM text that starts with -----BEGIN CERTIFICATE-----", c.CAFile)
	}
	return roots, nil
}

// open returns an image's repository, at the mirror with the longest prefix if it has one.
func (c *Client) open(ref registry.Reference, credentials Credentials) (*repository, error) {
	roots, err := c.Roots()
	if err != nil {
		return nil, err
	}
	name := RepositoryOf(ref)
	var mirror Mirror
	for _, m := range c.Mirrors {
		if Within(name, m.From) && len(m.From) > len(mirror.From) {
			mirror = m
		}
	}
	ref.Registry, ref.Repository, _ = strings.Cut(mirror.To+name[len(mirror.From):], "/")
	if ref.Repository == "" {
		return nil, fmt.Errorf("the mirror %s of %s leaves no repository; give it a path in --registry-mirrors", mirror.To, name)
	}
	repo := open(ref, credentials, newTransport(roots), pullRetries)
	repo.PlainHTTP = repo.PlainHTTP && !mirror.TLS
	return repo, nil
}
