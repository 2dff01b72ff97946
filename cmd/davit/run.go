package main

import (
	"log/slog"
	"os"
	"runtime/debug"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/klog/v2"

	"github.com/davit-run/davit/host"
)

// heapShare is the part of a container's memory limit that Go may fill. Guests' memory and compiled
// code lie outside Go's heap, and get the rest.
const heapShare = 0.75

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
	addSettingFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		flags := map[string]string{}
		cmd.Flags().Visit(func(f *pflag.Flag) { flags[f.Name] = f.Value.String() })
		delete(flags, "config")
		config, err := host.LoadConfig(*file, flags)
		if err != nil {
			return err
		}
		log := config.NewLogger(cmd.ErrOrStderr())
		adoptProcess(log)
		h, err := host.New(config, host.WithLogger(log))
		if err != nil {
			return err
		}
		log.Info("starting", "version", currentVersion().Version)
		return h.Run(cmd.Context())
	}
	return cmd
}

// adoptProcess sets what belongs to the process and not to a host: where libraries log, and Go's collector.
func adoptProcess(log *slog.Logger) {
	slog.SetDefault(log)
	klog.SetSlogLogger(log)
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	if limit, err := memlimit.Set(memlimit.WithRatio(heapShare)); err != nil {
		log.Debug("no container memory limit was found", "error", err)
	} else {
		log.Debug("Go's memory limit", "bytes", limit)
	}
}

func addSettingFlags(cmd *cobra.Command) {
	f, d := cmd.Flags(), host.DefaultConfig()
	f.SortFlags = false
	addClusterFlags(cmd, new(string), new(string))
	f.String("plugin-dir", d.PluginDir, "folder to search for manifests, and to follow as it changes")
	f.Bool("plugin-resources", d.PluginResources, "run the cluster's Plugin resources")
	f.String("plugin-selector", d.PluginSelector, "run only the plugins whose labels match, such as shard=a")
	f.String("admin-addr", d.AdminAddr, "address of /healthz, /readyz, /metrics and /status; empty turns them off")
	f.Bool("pprof", d.Pprof, "also serve /debug/pprof/ there")
	f.String("cache-dir", d.CacheDir, "folder for compiled code and pulled images")
	f.Int("image-cache-mib", d.ImageCacheMiB, "most MiB of pulled images to keep")
	f.Bool("leader-elect", d.LeaderElect, "reconcile only while holding the Lease")
	f.Duration("lease-duration", d.LeaseDuration, "how long a standby waits for a silent leader")
	f.String("lease-name", d.LeaseName, "name of the Lease")
	f.String("lease-namespace", d.LeaseNamespace, "namespace of the Lease (default: the kubeconfig's or the Pod's)")
	f.Int("max-stores", d.MaxStores, "most stores that one plugin's watches may use")
	f.Duration("watch-timeout", d.WatchTimeout, "longest use of one watch connection")
	f.Bool("streaming-lists", d.StreamingLists, "fill stores through watches where the API server can, and not page by page")
	f.Duration("idle-timeout", d.IdleTimeout, "unload a plugin's code after this long with no work; 0 keeps it")
	f.Duration("shutdown-grace", d.ShutdownGrace, "how long running reconciles may take to finish on shutdown")
	f.String("log-level", d.LogLevel, "debug, info, warn or error")
	f.String("log-format", d.LogFormat, "text or json")
	completeWith(cmd, "log-level", "debug", "info", "warn", "error")
	completeWith(cmd, "log-format", "text", "json")
	cobra.CheckErr(cmd.MarkFlagDirname("plugin-dir"))
}

func addClusterFlags(cmd *cobra.Command, kubeconfig, context *string) {
	cmd.Flags().StringVar(kubeconfig, "kubeconfig", "", "path of a kubeconfig (default: $KUBECONFIG, ~/.kube/config, then the Pod's account)")
	cmd.Flags().StringVar(context, "context", "", "context in the kubeconfig (default: its current one)")
}
