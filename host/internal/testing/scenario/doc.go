// Package scenario holds the tests of the host's promises. They run real Wasm plugins on a real control plane.
package scenario
