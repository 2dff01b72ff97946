package engine

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/wasm/guard"
)

// maxCause bounds the part of a fault's first line that comes from the guest or from wazero.
const maxCause = 512

var errDeadline = errors.New("the plugin's deadline passed")

func badStatus(status uint32) error { return fmt.Errorf("it returned status %d", int32(status)) }

func oversizedOutput(length uint64) error {
	return fmt.Errorf("its output has %d bytes, and the limit is %s", length, size(abi.MaxGuestMessage))
}

// Extism flattens the errors of _initialize into text, so all of wazero's are recognised by theirs.
var (
	exitText = regexp.MustCompile(`^module closed with exit_code\((\d+)\)`)
	noise    = strings.NewReplacer("failed to initialize runtime: ", "", " (recovered by wazero)", "")
)

// fault turns the failure of a call into an error with the cause on its first line, and what the
// guest printed, or else its Wasm stack, on the rest.
func (in *instance) fault(export string, err error) error {
	text := noise.Replace(err.Error())
	printed := strings.Trim(in.stdout.take()+"\n"+in.stderr.take(), "\n")
	details := printed
	if _, trace, ok := strings.Cut(text, "\nwasm stack trace:\n"); ok && crashIn(printed) == "" {
		details = strings.TrimLeft(printed+"\nwasm stack trace:\n"+clip(trace, maxOutput/4), "\n")
	}
	cause := in.cause(firstLine(text), printed)
	if details == "" {
		return fmt.Errorf("%s %w", export, cause)
	}
	return fmt.Errorf("%s %w\n%s", export, cause, details)
}

func (in *instance) cause(line, printed string) error {
	limits := in.module.limits
	crash := crashIn(printed)
	switch ended := context.Cause(in.ctx); {
	case errors.Is(ended, errDeadline):
		return fmt.Errorf("was stopped at its deadline of %v; make it do less, or raise spec.limits.timeout", limits.Timeout)
	case ended != nil:
		return fmt.Errorf("was stopped: %w", ended)
	case in.depth != nil && in.depth.Get() > guard.MaxDepth || line == "stack overflow" || crash == "fatal error: stack overflow":
		signal(in.module.engine.garbage) // the native stack was on the Go heap
		return errors.New("ended in a stack overflow; look for recursion without an end")
	case in.budget.exceeded && strings.Contains(printed, "runtime.newstack"):
		return fmt.Errorf("ended in a stack overflow at its memory limit of %s; look for recursion without an end", size(limits.Memory))
	case in.budget.exceeded:
		return fmt.Errorf("reached its memory limit of %s; make it hold less, or raise spec.limits.memory", size(limits.Memory))
	case crash != "":
		return fmt.Errorf("ended in a %s", crash)
	case exitText.MatchString(line):
		return fmt.Errorf("called exit with status %s; a plugin must return instead", exitText.FindStringSubmatch(line)[1])
	case strings.HasPrefix(line, "HTTP request to "):
		return errors.New("called Extism's http_request, which is off; use the http operation of davit_call")
	case strings.HasPrefix(line, "Vars are disabled"):
		return errors.New("called Extism's var_set, which is off; keep state in the cluster")
	case strings.HasPrefix(line, "wasm error: "):
		return fmt.Errorf("trapped: %s", strings.TrimPrefix(line, "wasm error: "))
	}
	return fmt.Errorf("failed: %s", line)
}

// crashIn returns the line with which Go's runtime reported a panic or a fatal error, if it did.
func crashIn(printed string) string {
	for line := range strings.Lines(printed) {
		for _, mark := range crashMarks {
			if strings.HasPrefix(line, mark) {
				return firstLine(line)
			}
		}
	}
	return ""
}

func firstLine(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	return clip(line, maxCause)
}

func clip(text string, length int) string {
	if len(text) > length {
		text = text[:length] + "..."
	}
	return strings.ToValidUTF8(text, "?")
}
