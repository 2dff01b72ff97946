//go:build !linux || !(amd64 || arm64)

package pinned

// PageFromFile does nothing on this system.
func (*Instance) PageFromFile(func() []string, string) error { return nil }
