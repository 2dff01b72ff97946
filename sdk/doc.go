// Package sdk is what a Davit plugin in Go imports.
//
// A plugin is a main package that declares its controllers in an init function:
//
//	var websites = sdk.Kind[Website]("example.davit.dev/v1", "Website")
//
//	func init() { sdk.For(websites, reconcile).Owns(deployments) }
//	func main() {}
//
// Build it with "davit build", or with
//
//	GOOS=wasip1 GOARCH=wasm go build -buildmode=c-shared -trimpath
//
// The host runs several instances of a plugin and drops them at any time, so keep no state that
// matters in memory. The context of a reconcile, and the link between an object and the read that
// produced it, end with that reconcile.
//
// The default logger of log/slog writes to the host's log. A panic fails one reconcile, and reaches
// the log with its stack.
package sdk
