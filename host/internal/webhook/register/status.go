package register

import (
	"maps"
	"slices"

	"github.com/davit-run/davit/host/internal/observe/status"
)

const noAddress = "this host has no webhook address, so the API server cannot call the plugin; give davit run --webhook-addr, with --webhook-service or --webhook-url"

// Problem says why the API server does not call a plugin's webhooks as it declares them, or returns "".
func (r *Registrar) Problem(plugin string) string {
	installed, _ := r.opts.Server.Versions(plugin)
	r.mu.Lock()
	wait, failure, secret, secretErr := r.waits[plugin], r.outcomes[plugin].err, r.secret, r.secretErr
	r.mu.Unlock()
	switch {
	case installed == nil && wait == "":
	case !r.opts.Enabled:
		return noAddress
	case failure != nil:
		return failure.Error()
	case !secret.read && secretErr != nil:
		return secretErr.Error()
	case wait != "":
		return wait
	case secret.Plugins[plugin] != installed.Digest:
		return "the leader has not registered those of this version yet"
	}
	for _, crd := range slices.Sorted(maps.Keys(secret.Conversions)) {
		if c := secret.Conversions[crd]; c.Plugin == plugin && installed != nil && !r.converts(plugin, c) {
			return "the conversion of " + crd + " is unserved; declare it again, or set the CRD's spec.conversion once all objects are in one version"
		}
	}
	return ""
}

// Unserved lists the conversions that point at this host, and that no plugin serves or is about to.
func (r *Registrar) Unserved() (list []status.UnservedConversion) {
	conversions := r.shared().Conversions
	for _, crd := range slices.Sorted(maps.Keys(conversions)) {
		if c := conversions[crd]; !r.opts.Declared(c.Plugin).Loading && !r.converts(c.Plugin, c) {
			list = append(list, status.UnservedConversion{CRD: crd, Plugin: c.Plugin})
		}
	}
	return list
}

// Ready returns nil unless the host has webhooks to serve, and no certificate.
func (r *Registrar) Ready() error {
	if !r.opts.Enabled || len(r.opts.Server.Plugins()) == 0 {
		return nil
	}
	_, err := r.Certificate(nil)
	return err
}
