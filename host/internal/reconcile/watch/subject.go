package watch

import (
	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/api/object"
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

// place is where a key's object has been shown to be.
type place int

const (
	inScope place = iota // it exists, within a self watch if the controller has any for its kind
	absent               // there is no such object
	outside              // it exists, outside every self watch
	hidden               // it is in no self watch, and the API server may not be asked whether it exists
)

// finding is what the host knows of a key's name.
type finding struct {
	place  place
	object *object.Object
	// private says that the plugin may not get an object that lies outside.
	private bool
}

// subject tells what is known now together with the key's end, which may be nil.
func (f finding) subject(end *queue.End) Subject {
	switch {
	case f.place == inScope || f.place == absent:
	case f.place == outside && end != nil && end.Object.UID != f.object.UID:
		f.object = nil // the plugin's object was deleted, and the new one is none of its business
	case f.place == outside && !f.private:
		return Subject{End: abi.EndLeft, Last: f.object}
	case end == nil:
		return Subject{End: abi.EndUnknown}
	case f.place == outside:
		return Subject{End: abi.EndLeft, Last: end.Object, Stale: true}
	case end.Selective:
		return Subject{End: abi.EndUnknown, Last: end.Object, Stale: true}
	}
	if end == nil {
		return Subject{Object: f.object}
	}
	s := Subject{Object: f.object, End: abi.EndDeleted, Last: end.Object, Stale: end.Missed}
	if f.object != nil && f.object.UID == end.Object.UID {
		s.End = abi.EndLeft // and came back
	}
	return s
}
