package kube

import (
	"context"
	"regexp"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/api/object"
)

var discoveryPath = regexp.MustCompile(`^/(version|api(/v[0-9a-z]+)?|apis(/[a-z0-9][-a-z0-9.]{0,252}(/[a-z0-9][-a-z0-9]{0,62})?)?)$`)

// Document returns the discovery document at a path. Any account may read those.
func (c *Client) Document(ctx context.Context, path string) ([]byte, error) {
	if !discoveryPath.MatchString(path) {
		return nil, Errorf(abi.CodeInvalid, "discover: %.80q is none of /version, /api, /api/VERSION, /apis, /apis/GROUP and /apis/GROUP/VERSION", path)
	}
	resp, err := c.Do(ctx, &Request{Verb: "list", Resource: &Resource{Type: &object.Type{APIVersion: path}}, document: path})
	return resp.Body, err
}
