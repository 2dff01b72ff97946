package sdk

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/sdk/internal/rawjson"
)

// session is one call of an export. It is safe for use by the goroutines of a reconcile.
type session struct {
	key    Key
	causes []byte
	// timeout is the host's limit on the export. A host that states none cannot leave a request pending.
	timeout time.Duration
	plugin  *plugin

	mu      sync.Mutex
	host    func(request []byte) []byte // returns a reply that the caller owns; nil once the export has returned
	records map[any]*record             // by pointer to the Go value
	// generation is that of the key's object, as far as the handler saw it or made it. Zero means unknown.
	generation int64
}

type sessionKey struct{}

var errNoSession = errors.New("no reconcile is running in this context: pass on the ctx that the handler received, and do not keep it")

func (s *session) attach(ctx context.Context) context.Context {
	return context.WithValue(ctx, sessionKey{}, s)
}

func (s *session) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.host, s.records = nil, nil
}

func sessionOf(ctx context.Context) (*session, error) {
	if s, ok := ctx.Value(sessionKey{}).(*session); ok {
		return s, nil
	}
	if s := runningSession(); s != nil {
		return s, nil
	}
	return nil, errNoSession
}

// reply is an abi.Reply whose parts are still text.
type reply struct {
	object, items, watch, http []byte
	next                       string
	pending                    int64
}

type encoder struct {
	text bytes.Buffer
	json *json.Encoder
}

var encoders = sync.Pool{New: func() any {
	e := new(encoder)
	e.json = json.NewEncoder(&e.text)
	return e
}}

// call performs one operation. body, if any, is spliced into args so that it is not scanned again.
func (s *session) call(operation string, args any, body []byte) (reply, error) {
	e := encoders.Get().(*encoder)
	e.text.Reset()
	e.text.WriteString(`{"`)
	e.text.WriteString(operation)
	e.text.WriteString(`":`)
	if err := e.json.Encode(args); err != nil {
		return reply{}, fmt.Errorf("encode %s: %w", operation, err)
	}
	e.text.Truncate(e.text.Len() - len("}\n"))
	if body != nil {
		e.text.WriteString(`,"body":`)
		if len(body) < abi.MaxGuestMessage/2 {
			e.text.Write(body)
		} else { // encoding/json and the API server write each of <, > and & as six bytes
			_, _ = strings.NewReplacer(`\\`, `\\`, `\u003c`, "<", `\u003e`, ">", `\u0026`, "&").WriteString(&e.text, string(body))
		}
	}
	e.text.WriteString("}}")
	text, err := s.exchange(e.text.Bytes())
	if e.text.Cap() <= maxKeptBuffer {
		encoders.Put(e)
	}
	if err != nil {
		return reply{}, err
	}
	return parseReply(text)
}

func (s *session) exchange(request []byte) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.host == nil {
		return nil, errNoSession
	}
	return s.host(request), nil
}

func parseReply(text []byte) (r reply, err error) {
	for c := rawjson.Members(text); c.Next(); {
		switch string(c.Key()) {
		case "error":
			return reply{}, parseError(c.Value)
		case "object":
			r.object = c.Value
		case "items":
			r.items = c.Value
		case "continue":
			r.next = rawjson.String(c.Value)
		case "watch":
			r.watch = c.Value
		case "http":
			r.http = c.Value
		case "pending":
			r.pending = parseInt(c.Value)
		}
	}
	return r, nil
}

// parseError does without reflection, since NotFound is on the path of every new object.
func parseError(text []byte) *Error {
	e := new(Error)
	for c := rawjson.Members(text); c.Next(); {
		switch string(c.Key()) {
		case "code":
			e.Code = abi.Code(rawjson.String(c.Value))
		case "message":
			e.Message = rawjson.String(c.Value)
		case "reason":
			e.Reason = rawjson.String(c.Value)
		case "status":
			e.Status = int(parseInt(c.Value))
		case "retryAfterMillis":
			e.RetryAfterMillis = parseInt(c.Value)
		case "causes":
			_ = decode(c.Value, &e.Causes) // the code and message stand without them
		}
	}
	return e
}

// call performs one operation in the session of ctx.
func call(ctx context.Context, operation string, args any) (reply, error) {
	s, err := sessionOf(ctx)
	if err != nil {
		return reply{}, err
	}
	return s.call(operation, args, nil)
}

// CurrentKey returns the key that is being reconciled or, in a webhook, that of the object.
func CurrentKey(ctx context.Context) Key {
	if s, err := sessionOf(ctx); err == nil {
		return s.key
	}
	return Key{}
}

// Causes returns some of the reasons for this reconcile. They are for logs: a reconcile must do the
// same whatever woke it.
func Causes(ctx context.Context) []abi.Cause {
	var causes []abi.Cause
	if s, err := sessionOf(ctx); err == nil && s.causes != nil {
		_ = decode(s.causes, &causes) // they are only hints
	}
	return causes
}
