package serve

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/davit-run/davit/abi"
)

// The largest reviews. An admission holds two objects of at most 3 MiB, and a conversion a whole list.
const maxAdmission, maxConversion = 8 << 20, 64 << 20

// ProbePath admits every review, with the warning ProbeWarning. The host has the API server call it, to learn
// that a configuration is in effect.
const (
	ProbePath    = "/probe"
	ProbeWarning = "the Davit host was reached"
)

var errTimeout = errors.New("the API server's timeout for the webhook has passed")

// statusError is answered with its own HTTP status, and any other error with 500.
type statusError struct {
	status int
	text   string
}

func (e statusError) Error() string { return e.text }

func malformed(format string, args ...any) error {
	return statusError{http.StatusBadRequest, fmt.Sprintf(format, args...)}
}

func notServed(path string) error {
	return statusError{http.StatusNotFound, fmt.Sprintf("no plugin of this Davit host serves %.200q; davit status says why", path)}
}

// ServeHTTP answers a review. Any status but 200 makes the API server apply the webhook's failure policy.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	answer, err := s.answer(w, r)
	if err != nil {
		status := http.StatusInternalServerError
		if e, ok := errors.AsType[statusError](err); ok {
			status = e.status
		}
		http.Error(w, err.Error(), status)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.Write(answer)
}

func (s *Server) answer(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	if r.Method != http.MethodPost {
		w.Header().Set("Allow", http.MethodPost)
		return nil, statusError{http.StatusMethodNotAllowed, "a review is sent with POST"}
	}
	// The API server states its timeout. Stopping a little earlier lets the cause reach the request's sender.
	timeout, err := time.ParseDuration(r.URL.Query().Get("timeout"))
	if err != nil || timeout <= 0 || timeout > longestTimeout*time.Second {
		timeout = longestTimeout * time.Second
	}
	ctx, cancel := context.WithTimeoutCause(r.Context(), timeout-min(timeout/10, 250*time.Millisecond), errTimeout)
	defer cancel()

	plugin, rest, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	if strings.HasPrefix(rest, string(abi.WebhookConvert)+"/") {
		var review apiextensionsv1.ConversionReview
		if err := readReview(w, r, maxConversion, &review); err != nil {
			return nil, err
		}
		if review.Kind != "ConversionReview" || review.Request == nil {
			return nil, malformed("the body is not a ConversionReview with a request")
		}
		review.Response, err = s.convert(ctx, plugin, r.URL.Path, r.Header, review.Request)
		if err != nil {
			return nil, err
		}
		review.Response.UID, review.Request = review.Request.UID, nil
		return json.Marshal(review)
	}

	var review admissionv1.AdmissionReview
	if err := readReview(w, r, maxAdmission, &review); err != nil {
		return nil, err
	}
	if review.Kind != "AdmissionReview" || review.Request == nil {
		return nil, malformed("the body is not an AdmissionReview with a request")
	}
	review.Response, err = s.admit(ctx, plugin, r.URL.Path, r.Header, review.Request)
	if err != nil {
		return nil, err
	}
	review.Response.UID, review.Request = review.Request.UID, nil
	return json.Marshal(review)
}

func readReview[T any](w http.ResponseWriter, r *http.Request, limit int64, review *T) error {
	tooLarge := func() error {
		return statusError{http.StatusRequestEntityTooLarge, fmt.Sprintf("the review is larger than %d MiB", limit>>20)}
	}
	if r.ContentLength > limit {
		return tooLarge()
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, limit))
	if errors.As(err, new(*http.MaxBytesError)) {
		return tooLarge()
	}
	if err == nil {
		err = json.Unmarshal(body, review)
	}
	if err != nil {
		return malformed("the review cannot be read: %.200v", err)
	}
	return nil
}
