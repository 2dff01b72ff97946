package egress

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/call/origin"
)

// portableHeaders are the only headers that follow a redirect to another origin. A credential can
// have any name, so the list is of those that are known to be none.
var portableHeaders = []string{"Accept", "Accept-Encoding", "Accept-Language", "Content-Encoding", "Content-Type", "Range", "User-Agent"}

// hop is one request of a chain of redirects.
type hop struct {
	method string
	url    *url.URL
	origin string
	header http.Header
	body   []byte
}

func firstHop(req *abi.HTTP) (hop, error) {
	h := hop{method: cmp.Or(req.Method, http.MethodGet), header: http.Header{}, body: req.Body}
	if !httpguts.ValidHeaderFieldName(h.method) || strings.EqualFold(h.method, http.MethodConnect) {
		return h, fmt.Errorf("the method %.40q is not allowed", h.method)
	}
	var err error
	if h.url, err = origin.ParseURL(req.URL); err != nil {
		return h, err
	}
	if h.origin, err = origin.Of(h.url); err != nil {
		return h, err
	}
	for name, values := range req.Headers {
		// Host would reach another site behind the allowed address, and Upgrade would open a socket.
		if !httpguts.ValidHeaderFieldName(name) || strings.EqualFold(name, "Host") || strings.EqualFold(name, "Upgrade") {
			return h, fmt.Errorf("the header %.40q is not allowed", name)
		}
		for _, value := range values {
			if !httpguts.ValidHeaderFieldValue(value) {
				return h, fmt.Errorf("the value of the header %.40q has a control character", name)
			}
			h.header.Add(name, value)
		}
	}
	if user := h.url.User; user != nil && h.header.Get("Authorization") == "" {
		password, _ := user.Password()
		(&http.Request{Header: h.header}).SetBasicAuth(user.Username(), password)
	}
	return h, nil
}

func (h hop) request(ctx context.Context) *http.Request {
	req := &http.Request{Method: h.method, URL: h.url, Header: h.header, ContentLength: int64(len(h.body))}
	if len(h.body) > 0 {
		// With GetBody, a request of which nothing was written can move on from a connection that has closed.
		req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(h.body)), nil }
		req.Body, _ = req.GetBody()
	}
	return req.WithContext(ctx)
}

func isRedirect(resp *http.Response) bool {
	switch resp.StatusCode {
	case http.StatusMovedPermanently, http.StatusFound, http.StatusSeeOther,
		http.StatusTemporaryRedirect, http.StatusPermanentRedirect:
		return resp.Header.Get("Location") != ""
	}
	return false
}

// follow returns the request that a redirect asks for.
func (h hop) follow(resp *http.Response) (hop, error) {
	target, err := origin.ParseURL(resp.Header.Get("Location"))
	if err != nil {
		return h, err
	}
	next := h
	next.url = h.url.ResolveReference(target)
	if next.origin, err = origin.Of(next.url); err != nil {
		return h, err
	}
	if next.origin != h.origin {
		next.header = http.Header{}
		for _, name := range portableHeaders {
			if values := h.header[name]; values != nil {
				next.header[name] = values
			}
		}
	}
	if resp.StatusCode <= http.StatusSeeOther && h.method != http.MethodHead {
		next.method, next.body = http.MethodGet, nil
		next.header.Del("Content-Type")
		next.header.Del("Content-Encoding")
	}
	return next, nil
}
