package runner

import (
	"context"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/api/kube"
	"github.com/davit-run/davit/host/internal/api/object"
	"github.com/davit-run/davit/host/internal/cache/store"
	"github.com/davit-run/davit/host/internal/call/writer"
	"github.com/davit-run/davit/host/internal/observe/status"
)

// maxWritesShown bounds the writes in one entry of the history.
const maxWritesShown = 32

// sighted is an object in any API version, or a subresource that has its own kind.
type sighted struct {
	group, kind string
	name        object.Name
}

// sighting holds the last versions of an object that the guest got whole and through fields.
type sighting struct{ whole, partial object.Version }

func sightedAs(t *object.Type, n object.Name) sighted {
	return sighted{kube.GroupOf(t.APIVersion), t.Kind, n}
}

func (p *pass) saw(o *object.Object, fields object.Fields) {
	if o == nil {
		return
	}
	if p.seen == nil {
		p.seen = map[sighted]sighting{}
	}
	id := sightedAs(o.Type, o.Name)
	s := p.seen[id]
	if fields.Partial() {
		s.partial = o.Version
	} else {
		s.whole = o.Version
	}
	p.seen[id] = s
}

// vetUpdate refuses to replace an object with what may be a part of it.
func (p *pass) vetUpdate(id sighted, version object.Version) error {
	s := p.seen[id]
	if id == p.subjectID() {
		for _, o := range [...]*object.Object{p.subject.Object, p.subject.Last} {
			switch {
			case o == nil || o.Version != version && s != sighting{}:
			case p.controller.fields.Partial() || !o.Whole():
				s.partial = o.Version
			default:
				s.whole = o.Version
			}
		}
	}
	if s.partial != "" && (s.whole == "" || version == s.partial && version != s.whole) {
		return kube.Errorf(abi.CodeDenied,
			"this reconcile saw %s %s only through fields, so an update would erase the rest; patch it, or get it without fields first", id.kind, id.name)
	}
	return nil
}

func (p *pass) subjectID() sighted {
	key := p.reader.ID.Key
	return sighted{kube.GroupOf(key.APIVersion), key.Kind, object.Name{Namespace: key.Namespace, Name: key.Name}}
}

func (p *pass) write(ctx context.Context, verb string, w *abi.Write) ([]byte, error) {
	fields, err := p.fields(w.Fields)
	var result writer.Result
	if err == nil {
		result, err = p.send(ctx, verb, w, fields)
	}
	p.noteWrite(verb, w, result, err)
	if err != nil {
		return nil, err
	}
	p.saw(result.Object, fields)
	return objectReply(result.Object, fields)
}

func (p *pass) send(ctx context.Context, verb string, w *abi.Write, fields object.Fields) (writer.Result, error) {
	if err := p.run.fence(); err != nil {
		return writer.Result{}, err
	}
	res, err := p.resource(ctx, w.Key.APIVersion, w.Key.Kind, w.Subresource)
	if err != nil {
		return writer.Result{}, err
	}
	id, name := p.reader.ID, object.Name{Namespace: w.Key.Namespace, Name: w.Key.Name}
	job := &writer.Write{
		Write: w, Verb: verb, Resource: res, Reader: p.reader, NeedBody: fields.NeedBody(), Fence: p.run.fence,
		Author: store.Author{Plugin: p.run.plugin.name, Controller: id.Controller, Key: id.Key},
	}
	own := sightedAs(res.Type, name) == p.subjectID()
	if own && p.subject.Object != nil && !p.replaced {
		job.OwnUID = p.subject.Object.UID
	}
	if verb == "update" {
		job.Vet = func(v object.Version) error { return p.vetUpdate(sightedAs(res.TypeOf(w.Subresource), name), v) }
	}
	ctx, cancel := p.requestContext(ctx)
	defer cancel()
	result, err := p.run.plugin.runner.writer.Do(ctx, job)
	p.run.term.note(err)
	p.replaced = p.replaced || own && err == nil && verb == "delete" && !w.DryRun
	return result, err
}

func (p *pass) noteWrite(verb string, w *abi.Write, result writer.Result, err error) {
	entry := status.Write{Verb: verb, Key: w.Key, Subresource: w.Subresource, Result: "ok"}
	switch {
	case err != nil:
		if entry.Result = string(kube.AsError(err).Code); len(w.Key.String())+len(w.Key.APIVersion)+len(w.Subresource) > maxMessageText {
			entry.Key, entry.Subresource = abi.Key{}, ""
		}
	case result.Saved:
		entry.Result = "saved"
		p.controller.metrics.Applies.Inc()
	case w.DryRun:
		entry.Result = "dry-run"
	case result.Unchanged:
		entry.Result = "unchanged"
	case w.Key.Name == "" && result.Object != nil:
		entry.Key.Name = string([]byte(result.Object.Name.Name)) // a copy, which does not keep the object alive
	}
	if len(p.writes) < maxWritesShown {
		p.writes = append(p.writes, entry)
	}
	if f := result.Fight; f != nil {
		plugin := p.run.plugin
		p.hold = max(p.hold, f.Hold)
		if plugin.runner.metrics.Fought(plugin.name); f.Warn {
			plugin.log.Warn("two plugins keep overwriting each other, and are being slowed down", "other", f.Other, "object", f.Object.String())
		}
	}
}
