package runner

import (
	"context"
	"strings"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/api/kube"
	"github.com/davit-run/davit/host/internal/api/object"
	"github.com/davit-run/davit/host/internal/cache/store"
	"github.com/davit-run/davit/host/internal/call/policy"
	"github.com/davit-run/davit/host/internal/reconcile/watch"
)

const (
	// maxLiveList bounds the bytes that the host holds for one list from the API server.
	maxLiveList   = 16 * abi.MaxHostMessage
	maxIndexValue = 1 << 10
)

func access(verb string, res *kube.Resource, n object.Name, subresource string) policy.Access {
	return policy.Access{Verb: verb, Group: res.Group, Resource: res.Plural, Subresource: subresource, Namespace: n.Namespace, Name: n.Name}
}

func (p *pass) resource(ctx context.Context, apiVersion, kind, subresource string) (*kube.Resource, error) {
	return p.run.plugin.runner.client.Resolve(ctx, object.Type{APIVersion: apiVersion, Kind: kind}, subresource)
}

// resolve finds the resource of a key that must name one object.
func (p *pass) resolve(ctx context.Context, key abi.Key, subresource string) (*kube.Resource, object.Name, error) {
	name := object.Name{Namespace: key.Namespace, Name: key.Name}
	res, err := p.resource(ctx, key.APIVersion, key.Kind, subresource)
	if err != nil {
		return nil, name, err
	}
	return res, name, res.CheckName(name, true)
}

func (p *pass) fields(paths []string) (object.Fields, error) {
	if len(paths) == 0 {
		return object.Fields{}, nil
	}
	id := strings.Join(paths, "\x00")
	if cached, ok := p.version.fields.Get(id); ok {
		return cached.(object.Fields), nil
	}
	fields, err := object.ParseFields(paths)
	if err != nil {
		return fields, kube.Errorf(abi.CodeInvalid, "fields: %v", err)
	}
	p.version.fields.Add(id, fields)
	return fields, nil
}

func (p *pass) record(res *kube.Resource, q store.Query) {
	if !p.reader.Record(res, q) {
		if p.unrecorded == nil {
			p.unrecorded = map[string]bool{}
		}
		p.unrecorded[res.Kind] = true
	}
}

func (p *pass) get(ctx context.Context, g *abi.Get) ([]byte, error) {
	fields, err := p.fields(g.Fields)
	if err != nil {
		return nil, err
	}
	res, name, err := p.resolve(ctx, g.Key, g.Subresource)
	if err != nil {
		return nil, err
	}
	if err := p.version.table.Rights().Policy.Allow(access("get", res, name, g.Subresource)); err != nil {
		return nil, err
	}
	p.record(res, watch.About(name))
	var o *object.Object
	if g.Live || g.Subresource != "" {
		o, err = p.reader.Live(ctx, res, name, g.Subresource)
	} else {
		o, err = p.reader.Get(ctx, res, name, fields.NeedBody())
	}
	if err != nil {
		return nil, err
	}
	p.saw(o, fields)
	return objectReply(o, fields)
}

func (p *pass) list(ctx context.Context, l *abi.List) ([]byte, error) {
	fields, err := p.fields(l.Fields)
	if err != nil {
		return nil, err
	}
	res, err := p.resource(ctx, l.APIVersion, l.Kind, "")
	if err != nil {
		return nil, err
	}
	q, err := p.query(res, l)
	if err != nil {
		return nil, err
	}
	p.record(res, q)
	paging := watch.Paging{Limit: l.Limit, Continue: l.Continue, Live: l.Live, MaxBytes: abi.MaxHostMessage}
	if fields.Partial() {
		paging.MaxBytes = maxLiveList
	}
	items, next, err := p.reader.List(ctx, res, q, fields.NeedBody(), paging)
	if err != nil {
		return nil, err
	}
	for _, o := range items {
		p.saw(o, fields)
	}
	return listReply(items, next, fields)
}

func (p *pass) query(res *kube.Resource, l *abi.List) (q store.Query, err error) {
	if q.Filter, err = object.NewFilter(l.Namespace, "", l.LabelSelector, l.FieldSelector); err != nil {
		return q, err
	}
	name := object.Name{Namespace: q.Namespace, Name: q.Name}
	if err := res.CheckName(name, false); err != nil {
		return q, err
	}
	if err := p.version.table.Rights().Policy.Allow(access("list", res, name, "")); err != nil || l.Index == nil {
		return q, err
	}
	if len(l.Index.Value) > maxIndexValue {
		return q, kube.Errorf(abi.CodeTooLarge, "the value to look up in an index is longer than %d bytes", maxIndexValue)
	}
	path, ok := p.run.ownIndex(p.reader.ID, *res.Type, l.Index.Name)
	if !ok {
		path, err = p.version.table.Index(*res.Type, l.Index.Name)
	}
	q.Index, q.Value = &path, l.Index.Value
	return q, err
}
