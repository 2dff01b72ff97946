package main

import (
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/davit-run/davit/cmd/davit/internal/dev"
	"github.com/davit-run/davit/host"
)

func devCommand() *cobra.Command {
	opts := dev.Options{Host: host.DefaultConfig()}
	cmd := &cobra.Command{
		Use:   "dev [FOLDER]",
		Short: "Run a plugin on a local control plane, and swap it on every save",
		Long: `Start a local control plane, install the plugin's CRDs, print a kubeconfig, and run the plugin.
Each save builds it again and swaps it in; if that fails, the old version keeps running.
The folder defaults to the current one. Ctrl-C stops everything and discards the control plane.

Your own clusters are used only with --context. There the CRDs and objects stay afterwards, and no
Lease is taken, so suspend any other copy of the plugin first. Webhooks are served only to the local
control plane.`,
		Example: "  davit dev\n  davit dev --context kind-test",
		Args:    cobra.MaximumNArgs(1),
	}
	f := cmd.Flags()
	f.StringVar(&opts.Context, "context", "", "use this context of your kubeconfig in place of a local control plane")
	f.StringVar(&opts.Kubeconfig, "kubeconfig", "", "path of the kubeconfig that has --context (default: $KUBECONFIG, then ~/.kube/config)")
	f.StringVar(&opts.Host.AdminAddr, "admin-addr", defaultAdminAddr(), "address for davit status and davit why; if neither this nor $"+adminVariable+" is set and the port is taken, a free one")
	f.StringVar(&opts.Host.LogLevel, "log-level", opts.Host.LogLevel, "debug, info, warn or error")
	completeWith(cmd, "log-level", "debug", "info", "warn", "error")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if _, err := host.LoadConfig("", map[string]string{"log-level": opts.Host.LogLevel}); err != nil {
			return err
		}
		ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGHUP) // closing the terminal cleans up too
		defer stop()
		opts.Dir, opts.AnyAdminPort = append(args, ".")[0], !f.Changed("admin-addr") && os.Getenv(adminVariable) == ""
		opts.Host.AdminAddr = strings.TrimSuffix(strings.TrimPrefix(opts.Host.AdminAddr, "http://"), "/") // the others take a URL too
		opts.Out, opts.Log = cmd.OutOrStdout(), opts.Host.NewLogger(cmd.ErrOrStderr())
		configureProcess(opts.Log)
		noteOtherSDK(cmd, opts.Dir)
		return dev.Run(ctx, opts)
	}
	return cmd
}
