// Davit runs Kubernetes controllers that are Wasm plugins, and has the tools to make and operate them.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // for kubeconfigs that name this provider

	"github.com/davit-run/davit/host"
)

func main() {
	host.OwnProcess()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	os.Exit(execute(ctx, rootCommand()))
}

// execute runs a command line, and returns the exit status.
func execute(ctx context.Context, root *cobra.Command) int {
	cmd, err := root.ExecuteContextC(ctx)
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errDiffers):
		return 1
	}
	fmt.Fprintln(root.ErrOrStderr(), "error:", err)
	if cmd.Name() == "diff" {
		return 2 // as in kubectl diff, where 1 stands for changes
	}
	return 1
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "davit",
		Short:         "Run Kubernetes controllers that are Wasm plugins",
		Version:       currentVersion().Version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	group("Write a plugin", newCommand(), importCommand(), devCommand(), generateCommand(), buildCommand(), checkCommand(), pushCommand())
	group("Operate a host", runCommand(), manifestsCommand(), diffCommand(), statusCommand(), whyCommand(), releaseCommand())
	root.AddCommand(versionCommand())
	return root
}
