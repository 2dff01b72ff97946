package session

import (
	"context"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/call/writer"
)

// Rehearsal stands between a reconcile and all that it could change. A reconcile that has one records no Event.
type Rehearsal interface {
	// Write takes the place of the session's Writer.
	Write(context.Context, *Session, *writer.Write) (writer.Result, error)
	// Call may refuse an http operation that the manifest allows.
	Call(*Session, *abi.HTTP) error
}

func (s *Session) rehearsal() Rehearsal {
	if s.Reconcile == nil {
		return nil
	}
	return s.Reconcile.Rehearsal
}
