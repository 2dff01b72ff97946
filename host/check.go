package host

import (
	"context"

	"github.com/davit-run/davit/host/internal/tool/check"
)

// CheckReport describes a plugin that Check loaded. Its String method gives what "davit check" prints.
type CheckReport = check.Report

// Check loads the plugins in a folder or manifest file with no cluster. It returns a report for each that
// loads, and an error if any does not or has a watch or a webhook that its manifest does not grant.
func Check(ctx context.Context, path string) ([]CheckReport, error) {
	return check.Path(ctx, path, DefaultConfig().CacheDir)
}
