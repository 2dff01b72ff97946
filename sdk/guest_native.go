//go:build !wasip1

package sdk

import (
	"bytes"
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/davit-run/davit/sdk/internal/native"
)

var routeLogs = sync.OnceFunc(func() { slog.SetDefault(slog.New(logHandler{})) })

func init() {
	native.Init = func(_ context.Context, request []byte, _ native.Call) ([]byte, native.Reconcile) {
		routeLogs()
		p, response := initialise(request)
		return response, p.reconcileNatively
	}
}

func (p *plugin) reconcileNatively(ctx context.Context, request []byte, call native.Call) []byte {
	s := &session{host: func(request []byte) []byte { return bytes.Clone(call(ctx, request)) }}
	defer s.close()
	if bytes.HasPrefix(request, []byte(`{"webhook":`)) {
		return p.review(ctx, s, bytes.Clone(request))
	}
	if bytes.HasPrefix(request, []byte(`{"watch":`)) {
		return p.mapAll(ctx, s, bytes.Clone(request))
	}
	return p.reconcile(ctx, s, bytes.Clone(request))
}

func clockAhead() time.Duration { return time.Duration(native.ClockAhead.Load()) }

// runningSession is nil because reconciles run concurrently: only a context can tell them apart.
func runningSession() *session { return nil }
