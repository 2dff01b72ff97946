package kube

import (
	"context"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/api/object"
)

// PageSize is the number of objects that the host asks for at a time, unless a list is long.
const PageSize = 500

// Objects can have a megabyte each, so a page is sized to about pageBytes from the one before.
const pageBytes = 2 << 20

// MaxPageBytes is the size at which a page is given up and asked for again with fewer objects, since
// small objects can be followed by large ones.
const MaxPageBytes = 4 * pageBytes

// pieceBytes is how much of a page's text is gathered before its objects are parsed, if it is read in pieces.
const pieceBytes = 256 << 10

var errNotAList = Errorf(abi.CodeUnavailable, "not a whole JSON list")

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
	p := pageReader{client: c, scope: s, reserve: reserve, most: MaxPageBytes}
	return p.fetch(ctx, limit, next)
}

// pageReader reads one page.
type pageReader struct {
	client  *Client
	scope   Scope
	reserve Reserve
	// most is the length at which the page is given up.
	most int
	// early, if set, gets objects as they arrive, and the page then holds only the rest. from is the place of the first
	// in the page, which starts again at 0 if the page is asked for again.
	early func(from int, items []*object.Object) error

	// These are of the latest attempt: the bytes read, the offset of the list of items, and the objects that early got.
	length, itemsAt, passed int
}

func (p *pageReader) fetch(ctx context.Context, limit int64, next string) (Page, error) {
	for ; ; limit = max(limit/8, 1) {
		r := p.scope.pageRequest(limit, next)
		if p.scope.MetadataOnly {
			r.Accept = asMetadataList
		}
		if limit <= 1 {
			p.most = maxResponse // some servers ignore the limit
		}
		text, err := p.read(ctx, r)
		if err != nil {
			return Page{}, err
		}
		if p.length < p.most || limit <= 1 {
			page, err := p.scope.parsePage(r, text)
			page.NextLimit = min(max(limit*pageBytes/int64(p.length+1), 1), PageSize)
			return page, err
		}
	}
}

// read is Do for a response whose size is not known in advance, and may be more than there is memory for.
func (p *pageReader) read(ctx context.Context, r *Request) (string, error) {
	resp, err := p.client.open(ctx, r)
	if err != nil {
		return "", err
	}
	defer func() { _ = resp.Body.Close() }()
	var body []byte
	for p.length, p.itemsAt, p.passed = 0, 0, 0; p.length < p.most; {
		if len(body) == cap(body) {
			if body, err = p.makeRoom(ctx, r, body); err != nil {
				return "", err
			}
		}
		n, err := resp.Body.Read(body[len(body):cap(body)])
		body, p.length = body[:len(body)+n], p.length+n
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return "", r.transportError(err, true)
		}
	}
	return Text(body), nil
}

// makeRoom passes on the objects in a full buffer, or else replaces it with a larger one.
func (p *pageReader) makeRoom(ctx context.Context, r *Request, body []byte) ([]byte, error) {
	if p.early != nil && len(body) >= pieceBytes {
		if rest, err := p.passOn(r, body); err != nil || len(rest) < len(body) {
			return rest, err
		}
	}
	size := min(max(2*len(body), 8<<10), p.most)
	if p.reserve != nil {
		if err := p.reserve(ctx, int64(size)); err != nil {
			return nil, err
		}
	}
	return append(make([]byte, 0, size), body...), nil
}

// passOn gives early every object but the last, which may be unfinished, and cuts them out of the text.
// What is left is still the start of a list.
func (p *pageReader) passOn(r *Request, body []byte) ([]byte, error) {
	text := Text(body)
	if p.itemsAt == 0 {
		items := gjson.Get(text, "items")
		if !items.IsArray() {
			return body, nil
		}
		p.itemsAt = items.Index
	}
	found := elements(gjson.Parse(text[p.itemsAt:]))
	if len(found) < 2 {
		return body, nil
	}
	lastAt := p.itemsAt + found[len(found)-1].Index
	if !gjson.Valid(text[p.itemsAt:lastAt] + "{}]") { // with a stand-in for the last
		return nil, r.unreadable(errNotAList)
	}
	items, err := p.scope.parseItems(r, found[:len(found)-1])
	if err != nil {
		return nil, err
	}
	err = p.early(p.passed, items)
	p.passed += len(items)
	return slices.Delete(body, p.itemsAt+len("["), lastAt), err
}

func (s Scope) parsePage(r *Request, text string) (page Page, err error) {
	meta := gjson.Get(text, "metadata")
	// A list that was cut short would look like deletions.
	if !gjson.Valid(text) || !meta.IsObject() {
		return page, r.unreadable(errNotAList)
	}
	page.Version = object.Version(strings.Clone(meta.Get("resourceVersion").Str))
	page.Continue = strings.Clone(meta.Get("continue").Str)
	if items := gjson.Get(text, "items"); items.IsArray() {
		if page.Items, err = s.parseItems(r, elements(items)); err != nil {
			return Page{}, err
		}
	}
	return page, nil
}

// elements is list.Array, with the faster of gjson's two scanners.
func elements(list gjson.Result) (all []gjson.Result) {
	for _, item := range list.ForEach {
		all = append(all, item)
	}
	return all
}

func (s Scope) parseItems(r *Request, items []gjson.Result) (objects []*object.Object, err error) {
	objects = make([]*object.Object, len(items))
	for i, item := range items {
		if objects[i], err = s.parse(item.Raw); err != nil {
			return nil, r.unreadable(err)
		}
	}
	return objects, nil
}
