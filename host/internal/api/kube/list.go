package kube

import (
	"context"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
	"golang.org/x/sync/errgroup"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/api/object"
)

// PageSize is the number of objects that the host asks for at a time.
const PageSize = 500

// A page is held whole, and objects can have a megabyte each. So List starts with a small page, and
// sizes each later one to about pageBytes.
const firstPage, pageBytes = 32, 2 << 20

// Page is part of a list.
type Page struct {
	Items    []*object.Object
	Version  object.Version
	Continue string
}

func (s Scope) pageRequest(limit int64, next string) *Request {
	r := s.request("list")
	r.Query.Set("limit", strconv.FormatInt(limit, 10))
	if next != "" {
		r.Query.Set("continue", next)
	}
	return r
}

// Page reads up to limit objects. It names no version, so the first page shows every write that has returned.
func (c *Client) Page(ctx context.Context, s Scope, limit int64, next string) (Page, error) {
	r, text, err := c.fetchPage(ctx, s, limit, next)
	if err != nil {
		return Page{}, err
	}
	return s.parsePage(r, text)
}

func (c *Client) fetchPage(ctx context.Context, s Scope, limit int64, next string) (*Request, string, error) {
	r := s.pageRequest(limit, next)
	if s.MetadataOnly {
		r.Accept = asMetadataList
	}
	resp, err := c.Do(ctx, r)
	return r, Text(resp.Body), err
}

func (s Scope) parsePage(r *Request, text string) (page Page, err error) {
	meta := gjson.Get(text, "metadata")
	// A list that was cut short would look like deletions.
	if !gjson.Valid(text) || !meta.IsObject() {
		return page, r.unreadable(Errorf(abi.CodeUnavailable, "not a whole JSON list"))
	}
	page.Version = object.Version(strings.Clone(meta.Get("resourceVersion").Str))
	page.Continue = strings.Clone(meta.Get("continue").Str)
	if items := gjson.Get(text, "items"); items.IsArray() {
		items.ForEach(func(_, item gjson.Result) bool {
			var o *object.Object
			o, err = s.parse(item.Raw)
			page.Items = append(page.Items, o)
			return err == nil
		})
	}
	if err != nil {
		return Page{}, r.unreadable(err)
	}
	return page, nil
}

// List reads every page. The API server works on the next one while the last is parsed.
func (c *Client) List(ctx context.Context, s Scope) (Page, error) {
	var all Page
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(1) // the pages are parsed in order, and at most two are held
	for limit, next := int64(firstPage), ""; ; {
		r, text, err := c.fetchPage(ctx, s, limit, next)
		group.Go(func() error {
			if err != nil {
				return err
			}
			page, err := s.parsePage(r, text)
			all.Items, all.Version = append(all.Items, page.Items...), page.Version
			return err
		})
		next = strings.Clone(gjson.Get(text, "metadata.continue").Str)
		if next == "" {
			break
		}
		limit = min(max(limit*pageBytes/int64(len(text)), 1), PageSize)
	}
	if err := group.Wait(); err != nil {
		return Page{}, err
	}
	return all, nil
}

// Version returns the version that the API server has reached, by listing at most one object.
func (c *Client) Version(ctx context.Context, s Scope) (object.Version, error) {
	filter := object.Filter{Namespace: s.Filter.Namespace, Name: s.Filter.Name}
	page, err := c.Page(ctx, Scope{As: s.As, Resource: s.Resource, Filter: filter, MetadataOnly: true}, 1, "")
	return page.Version, err
}
