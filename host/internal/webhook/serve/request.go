package serve

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/call/message"
	"github.com/davit-run/davit/host/internal/call/session"
	"github.com/davit-run/davit/host/internal/observe/status"
)

// The results of a request.
const (
	resultAllowed   = "allowed"
	resultMutated   = "mutated"
	resultRefused   = "refused"
	resultConverted = "converted"
	resultError     = "error" // the handler could not answer, or never ran
	resultFault     = "fault" // the guest trapped, passed a limit or gave a malformed answer
)

// maxText bounds the plugin's text in a refusal or a failure.
const maxText = 16 << 10

// request is one review that one version answers.
type request struct {
	version *Version
	hook    *Hook
	session *session.Session
	// entry is the record. Its Result is resultError until something else is known.
	entry status.Admission
	// waited is the time that it spent behind other requests.
	waited time.Duration
	// ran says that the guest was called, and that what came of it was its own doing.
	ran bool
}

func (v *Version) begin(path string, header http.Header, key abi.Key) *request {
	h := v.byPath[path]
	key.Namespace, key.Name = clip(key.Namespace), clip(key.Name)
	r := &request{version: v, hook: h, entry: status.Admission{Plugin: v.Plugin, Webhook: h.Name, Key: key, Started: time.Now(), Result: resultError}}
	r.session = v.calls.Load().Open(v.reader, r.attrs)
	r.startSpan(header)
	return r
}

// clip bounds text from a review, and copies it so that the history does not keep the review alive.
func clip(text string) string {
	return strings.Clone(strings.ToValidUTF8(text[:min(len(text), 256)], "?"))
}

func (r *request) attrs() []slog.Attr {
	return []slog.Attr{slog.String("webhook", r.hook.Name), slog.String("key", r.entry.Key.String())}
}

// invoke waits for a turn, and calls the guest with a body, which is the member admission or conversion.
func (r *request) invoke(ctx context.Context, body []byte) (response abi.WebhookResponse, err error) {
	member, turns := "admission", r.version.admissions
	if r.hook.Type == abi.WebhookConvert {
		member, turns = "conversion", r.version.conversions
	}
	queued := time.Now()
	err = turns.Acquire(ctx, 1)
	r.waited += time.Since(queued)
	if err != nil {
		return response, fmt.Errorf("waiting behind the plugin's other requests: %w", context.Cause(ctx))
	}
	defer turns.Release(1)
	deadline, _ := ctx.Deadline()
	input := fmt.Appendf(make([]byte, 0, len(body)+128), `{"webhook":%q,"timeoutMillis":%d,%q:`, r.hook.Name, min(time.Until(deadline), r.session.Timeout).Milliseconds(), member)
	began := time.Now()
	output, err := r.version.guest.Invoke(ctx, abi.ExportWebhook, append(append(input, body...), '}'), r.session.Call)
	if err != nil && errors.Is(context.Cause(ctx), context.Canceled) {
		return response, err // the sender has gone, which is not the guest's doing
	}
	took := time.Since(began)
	late := ctx.Err() != nil || took >= r.session.Timeout
	r.ran = err == nil || !late || !r.session.MostlyWaited(took) && r.waited < took
	if err == nil {
		err = message.Decode("the response", output, &response)
	}
	switch {
	case err != nil:
		return response, r.fault(err)
	case response.Error != "":
		return response, errors.New(response.Error)
	case (response.Conversion != nil) != (r.hook.Type == abi.WebhookConvert) || (response.Admission != nil) == (response.Conversion != nil):
		return response, r.fault(fmt.Errorf("the response must hold %s or error, and nothing else", member))
	}
	return response, nil
}

func (r *request) fault(err error) error {
	r.entry.Result = resultFault
	return err
}

// finish records the request. It returns failure as the API server may see it: redacted, and without a stack.
func (r *request) finish(failure error) error {
	r.session.Close()
	r.entry.Seconds = time.Since(r.entry.Started).Seconds()
	if failure != nil {
		text, stack := r.session.Redactor.Clean(failure.Error(), 2*maxText), ""
		if r.entry.Result == resultFault {
			text, stack, _ = strings.Cut(text, "\n")
		}
		line := abi.Log{Level: "error", Message: "webhook failed", Attrs: map[string]string{"error": text}}
		if stack != "" {
			line.Attrs["stack"] = stack
		}
		_ = r.session.Log.Write(context.Background(), r.session.Redactor, &line, r.session.LogAttrs()...) // the log counts what it drops
		r.entry.Message = r.session.Redactor.Clean(text, session.MaxText)
		failure = fmt.Errorf("webhook %s of the plugin %s: %s", r.hook.Name, r.version.Plugin, r.entry.Message)
	}
	if r.ran {
		r.hook.conduct.add(r.entry.Result == resultFault, r.entry.Message)
	}
	r.endSpan(failure != nil)
	r.version.server.record(r.hook, r.entry)
	return failure
}
