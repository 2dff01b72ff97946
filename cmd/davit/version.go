package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/davit-run/davit/abi"
)

// version is set by the linker.
var version string

type versionInfo struct {
	Version  string `json:"version"`
	ABI      int    `json:"abi"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func currentVersion() versionInfo {
	var module string
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "(devel)" {
		module = info.Main.Version
	}
	return versionInfo{cmp.Or(version, module, "devel"), abi.Version, runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
}

func versionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print the version of davit and of its ABI", Args: cobra.NoArgs}
	format := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		v := currentVersion()
		return output(cmd, *format, v, func(t *table) {
			fmt.Fprintf(t, "davit %s (ABI %d, %s, %s)\n", v.Version, v.ABI, v.Go, v.Platform)
		})
	}
	return cmd
}
