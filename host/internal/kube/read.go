package kube

import (
	"context"
	"net/url"
	"strconv"
	"strings"
	"unsafe"

	"github.com/tidwall/gjson"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/object"
)

// PageSize is the number of objects that the host asks for at a time.
const PageSize = 500

const (
	asMetadata     = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"
	asMetadataList = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
)

// Scope is what a list or watch asks for.
type Scope struct {
	As           Account
	Resource     *Resource
	Filter       object.Filter
	MetadataOnly bool
	// Packer, if set, compresses the objects that come back.
	Packer *object.Packer
}

func (s Scope) request(verb string) *Request {
	r := &Request{Verb: verb, As: s.As, Resource: s.Resource, Name: object.Name{Namespace: s.Filter.Namespace}, Query: url.Values{}}
	if selector := s.Filter.LabelSelector(); selector != "" {
		r.Query.Set("labelSelector", selector)
	}
	if selector := s.Filter.FieldSelector(); selector != "" {
		r.Query.Set("fieldSelector", selector)
	}
	return r
}

func (s Scope) pageRequest(limit int64, next string) *Request {
	r := s.request("list")
	r.Query.Set("limit", strconv.FormatInt(limit, 10))
	if next != "" {
		r.Query.Set("continue", next)
	}
	return r
}

// Text views bytes as a string without copying them. Nothing may keep the string while the bytes change.
func Text(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) } //nolint:gosec // See above.

// Get reads one object, or a subresource of it.
func (c *Client) Get(ctx context.Context, as Account, res *Resource, name object.Name, subresource string) (*object.Object, error) {
	r := &Request{Verb: "get", As: as, Resource: res, Name: name, Subresource: subresource}
	resp, err := c.Do(ctx, r)
	if err != nil {
		return nil, err
	}
	o, err := object.Parse(Text(resp.Body), res.TypeOf(subresource), false)
	if err != nil {
		return nil, r.unreadable(err)
	}
	return o, nil
}

func (r *Request) unreadable(err error) error {
	return Errorf(abi.CodeUnavailable, "%s: unreadable answer from the API server: %v", r.describe(), err)
}

// Page is part of a list.
type Page struct {
	Items    []*object.Object
	Version  object.Version
	Continue string
}

// Page reads up to limit objects. It names no version, so the first page shows every write that has returned.
func (c *Client) Page(ctx context.Context, s Scope, limit int64, next string) (Page, error) {
	r := s.pageRequest(limit, next)
	if s.MetadataOnly {
		r.Accept = asMetadataList
	}
	resp, err := c.Do(ctx, r)
	if err != nil {
		return Page{}, err
	}
	return s.parsePage(r, Text(resp.Body))
}

func (s Scope) parse(text string) (*object.Object, error) {
	o, err := object.Parse(text, s.Resource.Type, s.MetadataOnly)
	if err == nil {
		s.Packer.Pack(o)
	}
	return o, err
}

func (s Scope) parsePage(r *Request, text string) (page Page, err error) {
	// A list that was cut short would look like deletions.
	if !gjson.Valid(text) || !gjson.Get(text, "metadata").IsObject() {
		return page, r.unreadable(Errorf(abi.CodeUnavailable, "not a whole JSON list"))
	}
	meta := gjson.Get(text, "metadata")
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
func (c *Client) List(ctx context.Context, s Scope) (Page, error) {
	var all Page
	for {
		page, err := c.Page(ctx, s, PageSize, all.Continue)
		if err != nil {
			return Page{}, err
		}
		if all = (Page{append(all.Items, page.Items...), page.Version, page.Continue}); all.Continue == "" {
			return all, nil
		}
	}
}

// Version returns the version that the API server has reached, by listing at most one object.
func (c *Client) Version(ctx context.Context, s Scope) (object.Version, error) {
	filter := object.Filter{Namespace: s.Filter.Namespace, Name: s.Filter.Name}
	page, err := c.Page(ctx, Scope{As: s.As, Resource: s.Resource, Filter: filter, MetadataOnly: true}, 1, "")
	return page.Version, err
}
