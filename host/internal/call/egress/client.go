// Package egress performs a plugin's http operation, to the origins that its manifest allows.
package egress

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"time"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/api/kube"
)

const (
	// maxBody bounds a response after decompression. As base64 it still fits in abi.MaxHostMessage.
	maxBody      = 8 << 20
	maxHeaders   = 64 << 10
	maxRedirects = 10
	// connectTimeout bounds the dial and the TLS handshake, which net/http lets outlive their request.
	connectTimeout = 10 * time.Second
)

// Client sends the requests of one version of a plugin. It is safe for concurrent use.
type Client struct {
	allowed   map[string]bool
	transport *http.Transport
}

// New returns a client for the origins in allow. The PEM certificates in caBundle, if any, are
// trusted beside those of the system.
func New(allow []string, caBundle string) (*Client, error) {
	c := &Client{allowed: map[string]bool{}, transport: &http.Transport{
		// net/http repeats a request by itself on a reused connection and on HTTP/2, where no check
		// could run first. With a nil Proxy it also ignores the environment.
		DisableKeepAlives:      true,
		Protocols:              new(http.Protocols),
		MaxResponseHeaderBytes: maxHeaders,
		TLSClientConfig:        &tls.Config{MinVersion: tls.VersionTLS12, ClientSessionCache: tls.NewLRUClientSessionCache(16)},
		TLSHandshakeTimeout:    connectTimeout,
		DialContext:            (&net.Dialer{Timeout: connectTimeout}).DialContext,
	}}
	c.transport.Protocols.SetHTTP1(true)
	for i, entry := range allow {
		origin, err := allowedOrigin(entry)
		if err != nil {
			return nil, fmt.Errorf("spec.http.allow[%d]: %w", i, err)
		}
		c.allowed[origin] = true
	}
	if caBundle != "" {
		roots, err := x509.SystemCertPool()
		if err != nil {
			roots = x509.NewCertPool()
		}
		if !roots.AppendCertsFromPEM([]byte(caBundle)) {
			return nil, errors.New("spec.http.caBundle holds no certificate: give PEM text that starts with -----BEGIN CERTIFICATE-----")
		}
		c.transport.TLSClientConfig.RootCAs = roots
	}
	return c, nil
}

// Close abandons connections that are still being opened for requests that have ended.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// Do sends req and follows its redirects, until ctx ends. Every error is an *abi.Error.
//
// check runs before each request of the chain, and again once its connection is open. Its error is
// returned as it is, and that request is not sent.
func (c *Client) Do(ctx context.Context, req *abi.HTTP, check func(origin string) error) (*abi.HTTPResponse, error) {
	h, err := firstHop(req)
	if err != nil {
		return nil, kube.Errorf(abi.CodeInvalid, "http request: %v", err)
	}
	if !c.allowed[h.origin] {
		return nil, kube.Errorf(abi.CodeDenied, "http request to %s is not allowed: add %q to spec.http.allow", h.origin, h.origin)
	}
	for redirects := 0; ; redirects++ {
		resp, err := c.send(ctx, h, check, redirects > 0)
		if err != nil {
			return nil, err
		}
		if !isRedirect(resp) {
			return readResponse(resp, h)
		}
		_ = resp.Body.Close() // only the headers of a redirect matter
		next, err := h.follow(resp)
		switch {
		case err != nil:
			return nil, kube.Errorf(abi.CodeInvalid, "following a redirect from %s: %v", h.origin, err)
		case !c.allowed[next.origin]:
			return nil, kube.Errorf(abi.CodeDenied, "%s redirected to %s, which is not allowed: add %q to spec.http.allow", h.origin, next.origin, next.origin)
		case redirects == maxRedirects:
			return nil, kube.Errorf(abi.CodeLimitExceeded, "http request to %s: stopped after %d redirects", h.origin, maxRedirects)
		}
		h = next
	}
}

// send makes one attempt. sent says that an earlier request of the chain reached its server.
func (c *Client) send(ctx context.Context, h hop, check func(string) error, sent bool) (*http.Response, error) {
	if err := check(h.origin); err != nil {
		return nil, err
	}
	var refusal error
	// Connecting can take longer than the term has left. GotConn runs on this goroutine, before any write.
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) {
		sent = true
		refusal = check(h.origin)
		if refusal != nil {
			_ = info.Conn.Close() // nothing was written
		}
	}})
	resp, err := c.transport.RoundTrip(h.request(ctx))
	switch {
	case err == nil:
		return resp, nil
	case refusal != nil:
		return nil, refusal
	case sent:
		return nil, kube.Errorf(abi.CodeOutcomeUnknown, "http %s to %s got no answer, and may have had its effect: %v", h.method, h.origin, err)
	}
	var fix string
	if _, ok := errors.AsType[x509.UnknownAuthorityError](err); ok {
		fix = "; put the server's CA in spec.http.caBundle"
	}
	return nil, kube.Errorf(abi.CodeUnavailable, "connecting to %s: %v%s", h.origin, err, fix)
}

func readResponse(resp *http.Response, h hop) (*abi.HTTPResponse, error) {
	defer resp.Body.Close()
	var body []byte
	announced := resp.ContentLength > maxBody && h.method != http.MethodHead
	if !announced {
		var err error
		if body, err = io.ReadAll(io.LimitReader(resp.Body, maxBody+1)); err != nil {
			return nil, kube.Errorf(abi.CodeOutcomeUnknown, "reading the response of %s, which had status %d: %v", h.origin, resp.StatusCode, err)
		}
	}
	if announced || len(body) > maxBody {
		return nil, kube.Errorf(abi.CodeTooLarge, "the response of %s, which had status %d, is larger than %d MiB: ask for less at a time", h.origin, resp.StatusCode, maxBody>>20)
	}
	return &abi.HTTPResponse{Status: resp.StatusCode, Headers: resp.Header, Body: body}, nil
}
