package sdk

import (
	"encoding/json"
	"errors"
	"time"

	"github.com/davit-run/davit/abi"
)

// Result says what happens to a key after a reconcile that returns no error. With an error it is
// ignored: the key is retried with backoff, unless the error is [Terminal].
type Result struct{ afterMillis int64 }

// Done is the zero Result: the key runs again only when something wakes it.
var Done Result

// RequeueAfter runs the key again after d, or sooner if something wakes it.
func RequeueAfter(d time.Duration) Result { return Result{max(millis(d), 1)} }

// millis rounds up, so that a timer never fires before its time.
func millis(d time.Duration) int64 {
	if d%time.Millisecond > 0 {
		return d.Milliseconds() + 1
	}
	return d.Milliseconds()
}

// Terminal marks an error that retrying cannot cure. The reconcile fails, and the key runs again
// only when something wakes it. Terminal(nil) is nil.
func Terminal(err error) error {
	if err == nil {
		return nil
	}
	return terminalError{err}
}

type terminalError struct{ error }

func (e terminalError) Unwrap() error { return e.error }

// isTerminal is true of joined errors only if it is true of all: the others still need their retry.
func isTerminal(err error) bool {
	for ; err != nil; err = errors.Unwrap(err) {
		switch e := err.(type) { //nolint:errorlint // walks the tree itself
		case terminalError:
			return true
		case interface{ Unwrap() []error }:
			for _, part := range e.Unwrap() {
				if !isTerminal(part) {
					return false
				}
			}
			return len(e.Unwrap()) > 0
		}
	}
	return false
}

var outcomeDone = []byte(`{"outcome":"` + abi.OutcomeDone + `"}`)

const maxErrorText = 16 << 10

func encodeResult(r Result, err error) []byte {
	result := abi.Result{Outcome: abi.OutcomeRequeue, AfterMillis: r.afterMillis}
	if err != nil {
		text := err.Error()
		result = abi.Result{Outcome: abi.OutcomeRetry, Message: text[:min(len(text), maxErrorText)]}
		if isTerminal(err) {
			result.Outcome = abi.OutcomeTerminal
		}
	} else if r == Done {
		return outcomeDone
	}
	data, _ := json.Marshal(result) // strings and an integer cannot fail
	return data
}
