// Package native lets sdktest run the plugin that is linked into a test binary, without package sdk
// exporting a way in.
package native

import (
	"context"
	"sync/atomic"
)

// Call serves davit_call.
type Call = func(ctx context.Context, request []byte) (reply []byte)

// Reconcile is davit_reconcile of one initialised plugin, and its davit_webhook or davit_map for a request
// of that export. It is safe for concurrent use.
type Reconcile func(ctx context.Context, request []byte, call Call) []byte

// Init is davit_init. Package sdk sets it when it is not compiled to Wasm.
var Init func(ctx context.Context, request []byte, call Call) ([]byte, Reconcile)

// ClockAhead is the time.Duration by which the running test has advanced the plugin's clock.
var ClockAhead atomic.Int64
