package oci

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"net/url"
	"time"

	"oras.land/oras-go/v2/errdef"
	"oras.land/oras-go/v2/registry"
	"oras.land/oras-go/v2/registry/remote"
	"oras.land/oras-go/v2/registry/remote/auth"
	"oras.land/oras-go/v2/registry/remote/retry"
)

// A push waits for as long as a throttling registry asks. A pull gives up soon, since a host has its cache
// to fall back on, and tries again by itself.
var (
	pushRetries = &retry.GenericPolicy{Retryable: retry.DefaultPredicate, Backoff: retry.DefaultBackoff, MaxWait: time.Minute, MaxRetry: 5}
	pullRetries = &retry.GenericPolicy{Retryable: throttled, Backoff: retry.DefaultBackoff, MaxWait: 3 * time.Second, MaxRetry: 3}
)

func throttled(response *http.Response, err error) (bool, error) {
	return err == nil && response.StatusCode == http.StatusTooManyRequests, nil
}

// newTransport trusts roots, or the system's if that is nil.
func newTransport(roots *x509.CertPool) http.RoundTripper {
	t := http.DefaultTransport.(*http.Transport).Clone()
	t.DialContext = (&net.Dialer{Timeout: 10 * time.Second}).DialContext
	t.ResponseHeaderTimeout = time.Minute
	t.DisableKeepAlives = true // pulls are rare
	if roots != nil {
		t.TLSClientConfig = &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}
	}
	return t
}

// repository is a repository with its logins. One goroutine uses it at a time.
type repository struct {
	*remote.Repository
	client *auth.Client
	// logins are read when the registry first wants one. The first is in use.
	logins []auth.Credential
}

// open speaks without TLS to a registry on loopback.
func open(ref registry.Reference, credentials Credentials, transport http.RoundTripper, retries retry.Policy) *repository {
	r := &repository{client: &auth.Client{
		Client: &http.Client{Transport: &retry.Transport{Base: transport, Policy: func() retry.Policy { return retries }}},
		Header: http.Header{"User-Agent": {"davit"}},
		Cache:  auth.NewCache(),
	}}
	r.client.Credential = func(ctx context.Context, _ string) (_ auth.Credential, err error) {
		if len(r.logins) == 0 && credentials != nil {
			r.logins, err = credentials(ctx, ref)
		}
		if len(r.logins) == 0 {
			return auth.EmptyCredential, err
		}
		return r.logins[0], nil
	}
	host := (&url.URL{Host: ref.Registry}).Hostname()
	r.Repository = &remote.Repository{Reference: ref, PlainHTTP: host == "localhost" || net.ParseIP(host).IsLoopback(), Client: r.client}
	return r
}

// try calls request with each login in turn until the registry accepts one, which stays in use. Some
// registries refuse a login by denying that the repository exists.
func (r *repository) try(request func() error) error {
	var reported error
	for tried := 1; ; tried++ {
		err := request()
		if !refused(err) && !errors.Is(err, errdef.ErrNotFound) || len(r.logins) < 2 {
			return err
		}
		if reported == nil || refused(reported) {
			reported = err
		}
		r.logins, r.client.Cache = append(r.logins[1:], r.logins[0]), auth.NewCache()
		if tried == len(r.logins) {
			return reported
		}
	}
}
