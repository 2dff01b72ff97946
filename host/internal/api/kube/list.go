package kube

import (
	"context"
	"errors"
	"io"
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

// MaxPageBytes is the size at which a page is given up and asked for again with fewer objects, since
// small objects can be followed by large ones.
const MaxPageBytes = 4 * pageBytes

// Reserve is asked before the text of a page gets a buffer of the given size. Its error ends the request. It may be nil.
type Reserve func(ctx context.Context, bytes int64) error

// Page is part of a list.
type Page struct {
	Items    []*object.Object
	Version  object.Version
	Continue string
	// NextLimit is the limit that should make the next page about pageBytes long.
	NextLimit int64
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
func (c *Client) Page(ctx context.Context, s Scope, limit int64, next string, reserve Reserve) (Page, error) {
	r, text, nextLimit, err := c.fetchPage(ctx, s, limit, next, reserve)
	if err != nil {
		return Page{}, err
	}
	page, err := s.parsePage(r, text)
	page.NextLimit = nextLimit
	return page, err
}

func (c *Client) fetchPage(ctx context.Context, s Scope, limit int64, next string, reserve Reserve) (r *Request, text string, nextLimit int64, err error) {
	for ; ; limit = max(limit/8, 1) {
		r = s.pageRequest(limit, next)
		if s.MetadataOnly {
			r.Accept = asMetadataList
		}
		most := MaxPageBytes
		if limit <= 1 {
			most = maxResponse // some servers ignore the limit
		}
		text, err = c.readUpTo(ctx, r, most, reserve)
		if len(text) < most || limit <= 1 {
			return r, text, min(max(limit*pageBytes/int64(len(text)+1), 1), PageSize), err
		}
	}
}

// readUpTo is Do for a response whose size is not known in advance, and may be more than there is memory for.
func (c *Client) readUpTo(ctx context.Context, r *Request, most int, reserve Reserve) (string, error) {
	resp, err := c.open(ctx, r)
	if err != nil {
		return "", err
	}
	defer func() { _ = resp.Body.Close() }()
	var body []byte
	for len(body) < most {
		if len(body) == cap(body) {
			size := min(max(2*len(body), 8<<10), most)
			if reserve != nil {
				if err := reserve(ctx, int64(size)); err != nil {
					return "", err
				}
			}
			body = append(make([]byte, 0, size), body...)
		}
		n, err := resp.Body.Read(body[len(body):cap(body)])
		body = body[:len(body)+n]
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return "", r.transportError(err, true)
		}
	}
	return Text(body), nil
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

// List reads every page.
func (c *Client) List(ctx context.Context, s Scope) (all Page, err error) {
	all.Version, err = c.EachPage(ctx, s, nil, func(_ context.Context, items []*object.Object) error {
		all.Items = append(all.Items, items...)
		return nil
	})
	return all, err
}

// EachPage gives each the objects of every page in turn, and returns the list's version. The next page is
// read while the last is parsed, so reserve and each can run at the same time.
func (c *Client) EachPage(ctx context.Context, s Scope, reserve Reserve, each func(context.Context, []*object.Object) error) (version object.Version, err error) {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(1) // the pages are parsed in order, and at most two are held
	for limit, next := int64(firstPage), ""; ; {
		r, text, nextLimit, err := c.fetchPage(ctx, s, limit, next, reserve)
		group.Go(func() error {
			if err != nil {
				return err
			}
			page, err := s.parsePage(r, text)
			if err != nil {
				return err
			}
			version = page.Version
			return each(ctx, page.Items)
		})
		next = strings.Clone(gjson.Get(text, "metadata.continue").Str)
		if next == "" {
			break
		}
		limit = nextLimit
	}
	err = group.Wait()
	return version, err
}

// Version returns the version that the API server has reached, by listing at most one object.
func (c *Client) Version(ctx context.Context, s Scope) (object.Version, error) {
	filter := object.Filter{Namespace: s.Filter.Namespace, Name: s.Filter.Name}
	page, err := c.Page(ctx, Scope{As: s.As, Resource: s.Resource, Filter: filter, MetadataOnly: true}, 1, "", nil)
	return page.Version, err
}
