package runner

import (
	"encoding/json"
	"errors"
	"fmt"

	strict "sigs.k8s.io/json"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/api/kube"
	"github.com/davit-run/davit/host/internal/api/object"
	"github.com/davit-run/davit/host/internal/reconcile/queue"
	"github.com/davit-run/davit/host/internal/reconcile/watch"
)

// decodeStrict reads a guest's message, and refuses unknown, repeated and miscased fields.
func decodeStrict[T any](what string, message []byte, into *T) error {
	if len(message) > abi.MaxGuestMessage {
		return kube.Errorf(abi.CodeTooLarge, "%s is larger than %d MiB", what, abi.MaxGuestMessage>>20)
	}
	if tooDeep(message) {
		return kube.Errorf(abi.CodeTooLarge, "%s is nested more than %d levels deep", what, abi.MaxDepth)
	}
	unknown, err := strict.UnmarshalStrict(message, into)
	if err != nil {
		return kube.Errorf(abi.CodeInvalid, "%s is not what ABI version %d describes: %.300v", what, abi.Version, err)
	}
	if len(unknown) > 0 {
		return kube.Errorf(abi.CodeInvalid, "%s has the %.200v; correct it, or upgrade the host if the plugin is newer", what, unknown[0])
	}
	return nil
}

func tooDeep(message []byte) bool {
	depth, quoted := 0, false
	for i := 0; i < len(message); i++ {
		switch c := message[i]; {
		case c == '"':
			quoted = !quoted
		case c == '\\':
			i++
		case quoted:
		case c == '{' || c == '[':
			if depth++; depth > abi.MaxDepth {
				return true
			}
		case c == '}' || c == ']':
			depth--
		}
	}
	return false
}

func decodeCall(message []byte) (*abi.Call, error) {
	c := &abi.Call{}
	if err := decodeStrict("the call", message, c); err != nil {
		return nil, err
	}
	operations := 0
	for _, set := range [...]bool{
		c.Watch != nil, c.Unwatch != nil, c.Get != nil, c.List != nil, c.Create != nil, c.Update != nil, c.Patch != nil,
		c.Apply != nil, c.Delete != nil, c.Enqueue != nil, c.Event != nil, c.Log != nil, c.Metric != nil, c.HTTP != nil,
	} {
		if set {
			operations++
		}
	}
	if operations != 1 {
		return nil, kube.Errorf(abi.CodeInvalid, `a call holds exactly one operation, as in {"get":{...}}, and this one has %d`, operations)
	}
	return c, nil
}

func decodeResult(output []byte) (r abi.Result, err error) {
	if string(output) == `{"outcome":"done"}` {
		return abi.Result{Outcome: abi.OutcomeDone}, nil
	}
	if err := decodeStrict("the result", output, &r); err != nil {
		return r, err
	}
	switch r.Outcome {
	case abi.OutcomeDone, abi.OutcomeRequeue, abi.OutcomeRetry, abi.OutcomeTerminal:
	default:
		return r, fmt.Errorf("the result's outcome %.40q is none of done, requeue, retry and terminal", r.Outcome)
	}
	if r.AfterMillis < 0 || r.AfterMillis > 0 && r.Outcome != abi.OutcomeRequeue {
		return r, errors.New("the result's afterMillis must not be negative, and goes only with the outcome requeue")
	}
	return r, nil
}

func encodeReply(reply abi.Reply, err error) []byte {
	if err != nil {
		reply = abi.Reply{Error: kube.AsError(err)}
	}
	message, _ := json.Marshal(reply) // it holds no raw JSON, so this cannot fail
	return message
}

// The messages that hold objects are written by hand, because the encoder would scan each object again.

func objectReply(o *object.Object, fields object.Fields) ([]byte, error) {
	if o == nil {
		return []byte("{}"), nil
	}
	size := 512
	if !fields.Partial() {
		size += o.Size()
	}
	reply := append(o.AppendJSON(append(make([]byte, 0, size), `{"object":`...), fields), '}')
	if len(reply) > abi.MaxHostMessage {
		return nil, errReplyTooLarge
	}
	return reply, nil
}

var errReplyTooLarge = kube.Errorf(abi.CodeTooLarge, "the reply would be larger than %d MiB; ask for fields, or for a page with limit", abi.MaxHostMessage>>20)

func listReply(items []*object.Object, next string, fields object.Fields) ([]byte, error) {
	reply := []byte{'{'}
	if next != "" {
		token, _ := json.Marshal(next)
		reply = append(append(append(reply, `"continue":`...), token...), ',')
	}
	reply = append(reply, `"items":[`...)
	for i, o := range items {
		if i > 0 {
			reply = append(reply, ',')
		}
		if reply = o.AppendJSON(reply, fields); len(reply)+len("]}") > abi.MaxHostMessage {
			return nil, errReplyTooLarge
		}
	}
	return append(reply, "]}"...), nil
}

func appendRequest(dst []byte, w *queue.Work, s watch.Subject, fields object.Fields) []byte {
	head, _ := json.Marshal(abi.Request{Controller: w.Controller, Key: w.Key, Causes: w.Causes})
	dst = append(dst, head[:len(head)-1]...)
	if s.End != "" {
		dst = fmt.Appendf(dst, `,"end":{"reason":%q,"stale":%t`, s.End, s.Stale)
		if s.Last != nil {
			dst = s.Last.AppendJSON(append(dst, `,"object":`...), fields)
		}
		dst = append(dst, '}')
	}
	if s.Object != nil {
		dst = s.Object.AppendJSON(append(dst, `,"object":`...), fields)
	}
	return append(dst, '}')
}
