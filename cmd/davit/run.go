package main

import (
	"log/slog"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.opentelemetry.io/otel"
	"k8s.io/klog/v2"

	"github.com/davit-run/davit/host"
)

// gcPercent replaces Go's default of 100. Most of the heap is the text of stored objects, which has no
// pointers to follow, so collecting twice as often costs little and saves a quarter of the heap.
const gcPercent = 50

func runCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run a host",
		Long: `Run the plugins in a folder and the cluster's Plugin resources, until SIGTERM or Ctrl-C.

Each flag is also a variable (--plugin-dir is DAVIT_PLUGIN_DIR) and a key in the file named by
--config (pluginDir). Flags override variables, which override the file.`,
		Example: "  davit run --plugin-dir bin/plugins --kubeconfig ~/.kube/test",
		Args:    cobra.NoArgs,
	}
	file := cmd.Flags().String("config", "", "YAML or JSON file of settings")
	new(host.DefaultConfig()).AddFlags(cmd.Flags())
	cmd.Flags().SortFlags = false
	completeWith(cmd, "log-level", "debug", "info", "warn", "error")
	completeWith(cmd, "log-format", "text", "json")
	cobra.CheckErr(cmd.MarkFlagDirname("plugin-dir"))
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		flags := map[string]string{}
		cmd.Flags().Visit(func(f *pflag.Flag) { flags[f.Name] = f.Value.String() })
		delete(flags, "config")
		config, err := host.LoadConfig(*file, flags)
		if err != nil {
			return err
		}
		log := config.NewLogger(cmd.ErrOrStderr())
		configureProcess(log)
		unmapStartupPages()
		h, err := host.New(config, host.WithLogger(log))
		if err != nil {
			return err
		}
		log.Info("starting", "version", currentVersion().Version)
		return h.Run(cmd.Context())
	}
	return cmd
}

// configureProcess sets what belongs to the process and not to a host: where libraries log, and Go's collector.
func configureProcess(log *slog.Logger) {
	slog.SetDefault(log)
	klog.SetSlogLogger(log)
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { log.Warn("tracing failed", "error", err) }))
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
}
