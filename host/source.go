//go:build !wasip1

package host

import (
	"embed"
	_ "unsafe" // for go:linkname
)

// source is what "davit new" copies into a plugin's folder. Only cmd/davit/internal/sdkcopy refers
// to it, so the linker leaves it out of other programs.
//
//go:linkname source
//go:embed [a-z]*.go */[a-z]*.go internal/*/[a-z]*.go internal/*/*/[a-z]*.*[a-z]
var source embed.FS //nolint:unused // see above
