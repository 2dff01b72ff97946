package kube

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"reflect"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/rest"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/api/object"
)

func widgetRequest(verb string) *Request {
	widgets := &Resource{Type: &object.Type{APIVersion: "a.b/v1", Kind: "Widget"}, Group: "a.b", Plural: "widgets", Namespaced: true}
	return &Request{Verb: verb, Resource: widgets, Name: object.Name{Namespace: "n", Name: "w"}, Body: []byte("{}"), Fence: func() error { return nil }}
}

func TestEveryAnswerHasItsCode(t *testing.T) {
	const unknown, unavailable, invalid = abi.CodeOutcomeUnknown, abi.CodeUnavailable, abi.CodeInvalid
	widgets, cause := schema.GroupResource{Group: "a.b", Resource: "widgets"}, errors.New("why")
	bare := func(code int32, message string) *apierrors.StatusError {
		return &apierrors.StatusError{ErrStatus: metav1.Status{Code: code, Message: message}}
	}
	internal := func(message string) *apierrors.StatusError { return apierrors.NewInternalError(errors.New(message)) }
	terminating := apierrors.NewForbidden(widgets, "w", cause)
	terminating.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: "NamespaceTerminating"}}
	check := func(status int, header http.Header, body []byte, write abi.Code) {
		t.Helper()
		dryRun, harmless := widgetRequest("apply"), write
		dryRun.Query = url.Values{"dryRun": {"All"}}
		if write == unknown {
			harmless = unavailable
		}
		for r, want := range map[*Request]abi.Code{widgetRequest("apply"): write, dryRun: harmless} {
			if got := r.statusError(status, header, body); got.Code != want || got.Message == "" {
				t.Errorf("%d %s to %v: got %+v, want %s", status, body, r.Query, got, want)
			}
		}
	}
	for answer, want := range map[*apierrors.StatusError]abi.Code{
		apierrors.NewBadRequest("why"):              invalid,
		apierrors.NewUnauthorized("why"):            abi.CodeForbidden,
		apierrors.NewForbidden(widgets, "w", cause): abi.CodeForbidden,
		terminating:                             abi.CodeNamespaceTerminating,
		apierrors.NewNotFound(widgets, "w"):     abi.CodeNotFound,
		apierrors.NewNotFound(widgets, "n/w"):   abi.CodeNotFound,
		apierrors.NewNotFound(widgets, "other"): invalid,
		apierrors.NewNotFound(widgets, ""):      abi.CodeKindNotServed,
		apierrors.NewNotFound(schema.GroupResource{Resource: "namespaces"}, "n"): abi.CodeNamespaceNotFound,
		apierrors.NewMethodNotSupported(widgets, "patch"):                        invalid,
		apierrors.NewConflict(widgets, "w", cause):                               abi.CodeConflict,
		apierrors.NewAlreadyExists(widgets, "w"):                                 abi.CodeAlreadyExists,
		apierrors.NewResourceExpired("why"):                                      abi.CodeExpired,
		apierrors.NewRequestEntityTooLargeError("why"):                           abi.CodeTooLarge,
		apierrors.NewInvalid(schema.GroupKind{Kind: "Widget"}, "w", nil):         invalid,
		apierrors.NewTooManyRequests("why", 1):                                   unavailable,
		apierrors.NewServiceUnavailable("apiserver is shutting down"):            unavailable,
		apierrors.NewServiceUnavailable("error trying to reach service: EOF"):    unknown,
		apierrors.NewServerTimeout(widgets, "update", 2):                         unknown,
		apierrors.NewTimeoutError("why", 0):                                      unknown,
		internal(`failed calling webhook "a.b": connection refused`):             unavailable,
		internal("resource quota evaluation timed out"):                          unavailable,
		internal("conversion webhook for a.b/v1, Kind=Widget failed"):            unknown, // the result is converted after it was stored
		internal(`unable to decode "failed calling webhook"`):                    unknown,
		bare(500, "failed to create typed patch object (n/w): .x: undeclared"):   invalid,
		bare(500, "map: map[] does not contain declared merge key: name"):        invalid,
		bare(500, "etcdserver: request is too large"):                            abi.CodeTooLarge,
		bare(500, "etcdserver: request timed out"):                               unknown,
		bare(500, "etcdserver: mvcc: database space exceeded"):                   unknown, // etcd may still apply it
		bare(403, `admission webhook "a.b" denied the request: no`):              abi.CodeForbidden,
		bare(404, `admission webhook "a.b" denied the request: no`):              invalid,
		bare(500, `admission webhook "a.b" denied the request: no`):              unavailable,
	} {
		answer.ErrStatus.Kind = "Status"
		body, _ := json.Marshal(answer.ErrStatus)
		check(int(answer.ErrStatus.Code), nil, body, want)
	}
	for _, c := range []struct {
		status           int
		retryAfter, text string
		want             abi.Code
	}{
		{302, "", "", unavailable}, {404, "", "404 page not found", abi.CodeKindNotServed}, {406, "", "", invalid}, {408, "", "", unavailable},
		{415, "", "", invalid}, {429, "1", "Too many requests", unavailable}, {500, "", `Internal Server Error: "/apis": no authorizer`, unavailable},
		{500, "", "This request caused apiserver to panic.", unknown}, {501, "", "", unavailable}, {502, "", "", unknown},
		{503, "", "upstream reset", unknown}, {503, "30", "", unavailable}, {503, "", "service unavailable\n", unavailable}, {504, "1", "", unknown},
	} {
		check(c.status, http.Header{"Retry-After": {c.retryAfter}}, []byte(c.text), c.want)
	}
}

type transport func(*http.Request) (*http.Response, error)

func (f transport) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func clientOn(t *testing.T, f transport) *Client {
	t.Helper()
	c, err := New(&rest.Config{Host: "http://127.0.0.1", Transport: f}, func(string, int, time.Duration) {})
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestAWriteIsUnknownOnlyOnceItsWholeBodyHasGone(t *testing.T) {
	for read, want := range map[int64]abi.Code{0: abi.CodeUnavailable, 1: abi.CodeUnavailable, 2: abi.CodeOutcomeUnknown} {
		var body io.Reader
		_, err := clientOn(t, func(r *http.Request) (*http.Response, error) {
			body = r.Body
			_, _ = io.CopyN(io.Discard, body, read)
			return nil, io.ErrUnexpectedEOF
		}).Do(context.Background(), widgetRequest("patch"))
		if late, _ := io.ReadAll(body); !Is(err, want) || len(late) > 0 {
			t.Errorf("after %d bytes: got %v, and then %q was sent; want %s", read, err, late, want)
		}
	}
}

func TestAnApplyReadsTheSameAsYAML(t *testing.T) {
	parts := []string{"a", " ", "\x7f", "\u0085", "\u00a0", "\u2028", "\ufeff", "\uffff", "😀", "\xff", "<", "#", ": ", "'", "null", "~", "<<", strings.Repeat("k", 600),
		`\"`, `\\`, `\/`, `\n`, `\t`, `\b`, `\u0000`, `\u003c`, `\\u003c`, `\ud83d\ude00`, `\ud83d`, `\u0085`}
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		var text string
		for range random.IntN(5) {
			text += parts[random.IntN(len(parts))]
		}
		r := &Request{Verb: "apply", Body: []byte(`{"a":{"` + text + `":["` + text + `"]}}`)}
		var got, want map[string]any
		if err := errors.Join(json.Unmarshal(r.Body, &want), yaml.Unmarshal(r.wireBody(), &got)); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%q was read as %q: %v", r.Body, got, err)
		}
	}
}
