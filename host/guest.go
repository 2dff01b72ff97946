package host

import (
	"context"
	"errors"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/wasm/engine"
)

// Guest is the code of a plugin: it takes and returns the JSON messages of package abi, and is safe for
// concurrent use. An error counts as a trap.
type Guest interface {
	// Init runs davit_init, before any other method.
	Init(ctx context.Context, request []byte, call Call) ([]byte, error)
	// Reconcile runs davit_reconcile.
	Reconcile(ctx context.Context, request []byte, call Call) ([]byte, error)
	// Close frees the guest's resources.
	Close()
}

// WebhookGuest is a Guest that may declare webhooks.
type WebhookGuest interface {
	Guest
	// Webhook runs davit_webhook.
	Webhook(ctx context.Context, request []byte, call Call) ([]byte, error)
}

// MapGuest is a Guest whose watches may need davit_map.
type MapGuest interface {
	Guest
	// Map runs davit_map.
	Map(ctx context.Context, request []byte, call Call) ([]byte, error)
}

// Call serves a guest's davit_call: it takes an abi.Call and returns an abi.Reply, both as JSON.
type Call = engine.Call

// nativeGuest is a Guest as the host invokes it.
type nativeGuest struct{ Guest }

func (g nativeGuest) Invoke(ctx context.Context, export string, input []byte, call Call) ([]byte, error) {
	switch export {
	case abi.ExportInit:
		return g.Init(ctx, input, call)
	case abi.ExportMap:
		if guest, ok := g.Guest.(MapGuest); ok {
			return guest.Map(ctx, input, call)
		}
		return nil, errors.New("the native guest is not a host.MapGuest")
	case abi.ExportWebhook:
		if guest, ok := g.Guest.(WebhookGuest); ok {
			return guest.Webhook(ctx, input, call)
		}
		return nil, errors.New("the native guest declares webhooks, and is not a host.WebhookGuest")
	}
	return g.Reconcile(ctx, input, call)
}
