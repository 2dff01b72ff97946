package kube

import (
	"encoding/json"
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

func (r *Request) transportError(err error, connected bool) error {
	if e, ok := errors.AsType[*url.Error](err); ok {
		err = e.Err
	}
	if connected && r.writes() {
		return Errorf(abi.CodeOutcomeUnknown, "%s: no answer from the API server, so it may or may not have happened: %v", r.describe(), err)
	}
	if r.writes() {
		if fenced := r.Fence(); fenced != nil {
			return fenced
		}
	}
	return Errorf(abi.CodeUnavailable, "%s: no answer from the API server: %v", r.describe(), err)
}

func (r *Request) statusError(httpStatus int, body []byte) *abi.Error {
	var st metav1.Status
	if json.Unmarshal(body, &st) != nil || st.Kind != "Status" {
		st = metav1.Status{Message: fmt.Sprintf("%s: the API server answered %d: %.200s", r.describe(), httpStatus, strings.TrimSpace(string(body)))}
	}
	if st.Details == nil {
		st.Details = &metav1.StatusDetails{}
	}
	e := &abi.Error{Message: st.Message, Status: httpStatus, Reason: string(st.Reason), Code: r.classify(httpStatus, &st)}
	for _, c := range st.Details.Causes {
		e.Causes = append(e.Causes, abi.ErrorCause{Reason: string(c.Type), Message: c.Message, Field: c.Field})
		if c.Type == "NamespaceTerminating" {
			e.Code = abi.CodeNamespaceTerminating
		}
	}
	if e.Code == abi.CodeKindNotServed {
		e.Message = fmt.Sprintf("%s: the API server does not serve this in %s; is its CRD installed?", r.describe(), r.Resource.APIVersion)
	}
	return e
}

func (r *Request) classify(httpStatus int, st *metav1.Status) abi.Code {
	switch httpStatus {
	case http.StatusNotFound:
		return r.classifyNotFound(st.Details)
	case http.StatusUnauthorized, http.StatusForbidden:
		return abi.CodeForbidden
	case http.StatusConflict:
		if st.Reason == metav1.StatusReasonAlreadyExists {
			return abi.CodeAlreadyExists
		}
		return abi.CodeConflict
	case http.StatusRequestEntityTooLarge:
		return abi.CodeTooLarge
	case http.StatusTooManyRequests:
		return abi.CodeUnavailable
	}
	switch {
	case httpStatus >= http.StatusBadRequest && httpStatus < http.StatusInternalServerError:
		return abi.CodeInvalid
	case r.writes():
		return abi.CodeOutcomeUnknown
	}
	return abi.CodeUnavailable
}

// classifyNotFound gives CodeNotFound only where the server names the very object.
func (r *Request) classifyNotFound(d *metav1.StatusDetails) abi.Code {
	switch {
	case d.Name == "":
		return abi.CodeKindNotServed
	case d.Kind == "namespaces" && r.Resource.Namespaced:
		if r.Verb == "apply" || r.Verb == "create" && r.Subresource == "" {
			return abi.CodeNamespaceNotFound
		}
		return abi.CodeNotFound
	case d.Name == r.Name.Name:
		return abi.CodeNotFound
	}
	return abi.CodeInvalid
}
