package watch

import (
	"context"
	"time"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/api/kube"
	"github.com/davit-run/davit/host/internal/api/object"
	"github.com/davit-run/davit/host/internal/call/policy"
	"github.com/davit-run/davit/host/internal/reconcile/queue"
)

// Subject is what a request says about its key's object. With neither Object nor End, there is no such object.
type Subject struct {
	Object *object.Object
	// End is empty if there is none. Last may be nil only with abi.EndUnknown.
	End   abi.EndReason
	Last  *object.Object
	Stale bool
}

// Subject finds the key's object, and what became of the one that ended. An event cannot tell an object that
// was deleted from one that left a selector, so where that matters the API server is asked.
func (rd Reader) Subject(ctx context.Context, end *queue.End, needBody bool, timeout time.Duration) (Subject, error) {
	key := rd.ID.Key
	if key.Kind == "" {
		return Subject{}, nil
	}
	res, err := rd.Table.hub.Client.Resolve(ctx, object.Type{APIVersion: key.APIVersion, Kind: key.Kind}, "")
	if err != nil {
		return unreadable(end, err)
	}
	n := object.Name{Namespace: key.Namespace, Name: key.Name}
	if res.CheckName(n, true) != nil {
		return Subject{}, nil //nolint:nilerr // No object can have this key.
	}
	v := rd.look(res, n, needBody)
	switch {
	case v.held && v.object != nil:
		return ended(v.object, end), nil
	case v.absent:
		return ended(nil, end), nil
	}

	denied := rd.Table.Rights().Policy.Allow(policy.Access{Verb: "get", Group: res.Group, Resource: res.Plural, Namespace: n.Namespace, Name: n.Name})
	if denied != nil && !v.placed {
		return unreadable(end, denied)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	watched, matches := rd.selfWatches(n)
	var o *object.Object
	if watched {
		o, err = rd.Live(ctx, res, n, "")
	} else {
		o, err = rd.Get(ctx, res, n, needBody)
	}
	switch {
	case kube.Is(err, abi.CodeNotFound):
		return ended(nil, end), nil
	case err != nil && (v.held || v.unsure):
		return Subject{}, err
	case err != nil:
		return unreadable(end, err)
	case !watched && denied == nil || watched && matches(o):
		return ended(o, end), nil
	case end != nil && end.Object.UID != o.UID:
		return ended(nil, end), nil
	case denied == nil:
		return Subject{End: abi.EndLeft, Last: o}, nil
	case end != nil:
		return Subject{End: abi.EndLeft, Last: end.Object, Stale: true}, nil
	}
	return Subject{End: abi.EndUnknown}, nil
}

// ended gives an end its reason from the object that has the name now, if any.
func ended(now *object.Object, end *queue.End) Subject {
	if end == nil {
		return Subject{Object: now}
	}
	s := Subject{Object: now, End: abi.EndDeleted, Last: end.Object, Stale: end.Missed}
	if now != nil && now.UID == end.Object.UID {
		s.End = abi.EndLeft
	}
	return s
}

// unreadable is the Subject of a key whose object the host cannot get, unless trying again may help.
func unreadable(end *queue.End, err error) (Subject, error) {
	switch {
	case !kube.Is(err, abi.CodeDenied) && !kube.Is(err, abi.CodeForbidden) && !kube.Is(err, abi.CodeKindNotServed):
		return Subject{}, err
	case end == nil:
		return Subject{End: abi.EndUnknown}, nil
	case end.Selective:
		return Subject{End: abi.EndUnknown, Last: end.Object, Stale: true}, nil
	}
	return ended(nil, end), nil
}

// selfWatches reports whether the controller has self watches on the key's kind, and returns the test
// for whether an object lies in one that is permitted.
func (rd Reader) selfWatches(n object.Name) (watched bool, matches func(*object.Object) bool) {
	t := rd.Table
	t.mu.RLock()
	defer t.mu.RUnlock()
	var holding []*Watch
	for w := range t.reachingKind(rd.ID) {
		if w.Wake.Mode == abi.WakeSelf {
			if watched = true; w.holds(n) {
				holding = append(holding, w)
			}
		}
	}
	return watched, func(o *object.Object) bool {
		for _, w := range holding {
			b := w.binding()
			if match, sure := w.filter.Matches(o); b != nil && (match || !sure && b.mayHold(n)) {
				return true
			}
		}
		return false
	}
}

// view is what the stores of a controller's self watches say about a name.
type view struct {
	// placed says that one could hold it, and unsure that one of those cannot tell.
	placed, unsure bool
	// held says that one has it, and absent that there is no such object.
	held, absent bool
	// object is set if some store can give it in the shape that is needed.
	object *object.Object
}

func (rd Reader) look(res *kube.Resource, n object.Name, needBody bool) (v view) {
	r := rd.Table.hub.resource(res)
	r.mu.Lock()
	defer r.mu.Unlock()
	var held *object.Object
	for s := range r.set.Holding(n) {
		f := r.feedOf[s]
		if u := f.users[rd.user()]; u == nil || u.self == 0 || f.Resource.APIVersion != res.APIVersion {
			continue
		}
		o, sure := s.Get(n)
		sure = sure && rd.usable(f, res, false)
		v.placed, v.unsure = true, v.unsure || !sure
		switch {
		case sure && o != nil:
			if held = o; (o.Whole() || !needBody) && !rd.behind(f, About(n), []*object.Object{o}) {
				v.object = o
			}
		case sure && !f.Filter.Selective():
			v.absent = v.absent || !rd.behind(f, About(n), nil)
		}
	}
	if held == nil {
		return v
	}
	if v.held, v.absent = true, false; v.object == nil {
		if o, _ := rd.cached(r, res, n, needBody); o != nil && o.Version == held.Version {
			v.object = o
		}
	}
	return v
}
