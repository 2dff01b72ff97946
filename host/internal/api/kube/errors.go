package kube

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit-run/davit/abi"
)

// Errorf returns an *abi.Error.
func Errorf(code abi.Code, format string, args ...any) error {
	return &abi.Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// AsError returns the *abi.Error in err. Any other error is taken to be the caller's own mistake.
func AsError(err error) *abi.Error {
	if e, ok := errors.AsType[*abi.Error](err); ok {
		whole := *e
		whole.Message = err.Error()
		return &whole
	}
	return &abi.Error{Code: abi.CodeInvalid, Message: err.Error()}
}

// Is reports whether err has a code.
func Is(err error, code abi.Code) bool {
	e, ok := errors.AsType[*abi.Error](err)
	return ok && e.Code == code
}

// Expired reports whether the API server no longer has, or does not yet have, the version that was asked for.
func Expired(err error) bool {
	e, ok := errors.AsType[*abi.Error](err)
	return ok && (e.Status == http.StatusGone || HasCause(err, func(c abi.ErrorCause) bool {
		return c.Reason == string(metav1.CauseTypeResourceVersionTooLarge)
	}))
}

// HasCause reports whether the API server gave a cause that matches.
func HasCause(err error, match func(abi.ErrorCause) bool) bool {
	if e, ok := errors.AsType[*abi.Error](err); ok {
		for _, c := range e.Causes {
			if match(c) {
				return true
			}
		}
	}
	return false
}

func (r *Request) describe() string {
	what := r.Resource.Plural
	if what == "" {
		return "discover " + r.Resource.APIVersion
	}
	if r.Subresource != "" {
		what += "/" + r.Subresource
	}
	return strings.TrimSpace(r.Verb + " " + what + " " + r.Name.String())
}

// ErrUnreadable is in the error for an answer that came whole, and that the host cannot parse.
var ErrUnreadable = Errorf(abi.CodeUnavailable, "unreadable answer from the API server")

func (r *Request) unreadable(err error) error {
	return fmt.Errorf("%s: %w: %s", r.describe(), ErrUnreadable, err.Error())
}

// transportError is for a request that got no whole answer. sent says that the API server may have all of it.
func (r *Request) transportError(err error, sent bool) error {
	if e, ok := errors.AsType[*url.Error](err); ok {
		err = e.Err
	}
	if sent && r.stores() {
		return Errorf(abi.CodeOutcomeUnknown, "%s: no answer from the API server, so it may or may not have happened: %v", r.describe(), err)
	}
	if r.writes() {
		if fenced := r.Fence(); fenced != nil {
			return fenced
		}
	}
	return Errorf(abi.CodeUnavailable, "%s: no answer from the API server: %v", r.describe(), err)
}
