package host

import (
	"cmp"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/davit-run/davit/host/internal/call/egress"
	"github.com/davit-run/davit/host/internal/leader"
)

// Config holds a host's settings. Start from DefaultConfig or LoadConfig. The json tags are the keys of
// the configuration file; docs/configuration.md has their flags and variables.
type Config struct {
	// Kubeconfig is a path. If empty, $KUBECONFIG, ~/.kube/config and the Pod's account are tried in turn.
	Kubeconfig string `json:"kubeconfig"`
	// Context is the kubeconfig's context. If empty, it is the current one.
	Context string `json:"context"`

	// PluginDir is searched in depth for manifests, and followed as it changes. It may be empty.
	PluginDir string `json:"pluginDir"`
	// PluginResources runs the cluster's Plugin resources.
	PluginResources bool `json:"pluginResources"`
	// PluginSelector is a label selector for the plugins to run, from either source.
	PluginSelector string `json:"pluginSelector"`

	// AdminAddr is where Run serves Handler. If empty, it is not served.
	AdminAddr string `json:"adminAddr"`
	// MetricsAddr is where Run serves only the metrics and the probes. If empty, they are at AdminAddr alone.
	MetricsAddr string `json:"metricsAddr"`
	// Pprof adds /debug/pprof/ to Handler.
	Pprof bool `json:"pprof"`

	// CacheDir holds compiled code and pulled images, so only the host's user may be able to write to
	// it. Hosts may share one. If empty, a temporary folder is used.
	CacheDir string `json:"cacheDir"`
	// ImageCacheMiB limits the pulled images in CacheDir.
	ImageCacheMiB int `json:"imageCacheMiB"`

	// TrustedKeys is a file of PEM public keys. If set, an image runs only if one of them has signed it, or
	// as a rule of ImagePolicy says.
	TrustedKeys string `json:"trustedKeys"`
	// ImagePolicy, if set, says which images may run. It has no flag.
	ImagePolicy *ImagePolicy `json:"imagePolicy"`
	// RegistryMirrors is pairs of REGISTRY[/PATH]=MIRROR[/PATH], with commas between them.
	RegistryMirrors string `json:"registryMirrors"`
	// RegistryCA is a file of PEM certificates to trust for registries, beside the system's.
	RegistryCA string `json:"registryCA"`

	// LeaderElect makes the host reconcile only while it holds the Lease.
	LeaderElect bool `json:"leaderElect"`
	// LeaseDuration is how long a standby waits for a silent leader.
	LeaseDuration time.Duration `json:"leaseDuration"`
	// LeaseName names the Lease.
	LeaseName string `json:"leaseName"`
	// LeaseNamespace, if empty, is the kubeconfig's or the Pod's.
	LeaseNamespace string `json:"leaseNamespace"`

	// MemoryBudget bounds the host with its stores, instances and compilations. It is a quantity such as
	// "512Mi", or "none". If empty, it is the container's limit, where there is one.
	MemoryBudget string `json:"memoryBudget"`

	// WebhookAddr is where Run serves the plugins' webhooks, over TLS. If empty, they are not served.
	WebhookAddr string `json:"webhookAddr"`
	// WebhookService, as NAMESPACE/NAME, is the Service on whose port 443 the API server reaches WebhookAddr.
	WebhookService string `json:"webhookService"`
	// WebhookURL takes the place of WebhookService. A loopback WebhookAddr needs neither.
	WebhookURL string `json:"webhookUrl"`
	// WebhookCertDir holds tls.crt, tls.key and ca.crt. If empty, the host makes its own certificates.
	WebhookCertDir string `json:"webhookCertDir"`
	// WebhookDrain is how long webhooks are still answered after a shutdown has begun.
	WebhookDrain time.Duration `json:"webhookDrain"`

	// MaxStores is the most stores that one plugin's watches may use.
	MaxStores int `json:"maxStores"`
	// WatchTimeout is the longest that one watch connection is used.
	WatchTimeout time.Duration `json:"watchTimeout"`
	// StreamingLists fills stores through watches where the API server can do so, and not page by page.
	StreamingLists bool `json:"streamingLists"`
	// IdleTimeout is how long a plugin's code stays in memory with nothing to do. Zero means for ever.
	IdleTimeout time.Duration `json:"idleTimeout"`
	// ShutdownGrace is how long running reconciles may take to finish on shutdown.
	ShutdownGrace time.Duration `json:"shutdownGrace"`

	// HTTPProxy is the URL of a proxy for the http operation of all plugins. If empty, there is none.
	HTTPProxy string `json:"httpProxy"`
	// HTTPNoProxy lists the hosts that are reached without it, as NO_PROXY does.
	HTTPNoProxy string `json:"httpNoProxy"`

	// LogLevel is debug, info, warn or error.
	LogLevel string `json:"logLevel"`
	// LogFormat is text or json.
	LogFormat string `json:"logFormat"`

	ignored string // the DAVIT_ variables that LoadConfig did not know
}

// DefaultConfig returns the settings of "davit run" with no flags.
func DefaultConfig() Config {
	c := Config{
		PluginResources: true,
		AdminAddr:       "127.0.0.1:8080",
		ImageCacheMiB:   512,
		LeaderElect:     true,
		LeaseDuration:   15 * time.Second,
		LeaseName:       "davit",
		WebhookDrain:    5 * time.Second,
		MaxStores:       100,
		WatchTimeout:    2 * time.Minute,
		IdleTimeout:     time.Minute,
		ShutdownGrace:   5 * time.Second,
		LogLevel:        "info",
		LogFormat:       "text",
	}
	if dir, err := os.UserCacheDir(); err == nil {
		c.CacheDir = filepath.Join(dir, "davit")
	}
	return c
}

// AddFlags adds a flag for each setting, as "davit run" has them. Each flag sets its field of c, and has
// the field's present value as its default.
func (c *Config) AddFlags(f *pflag.FlagSet) {
	f.StringVar(&c.Kubeconfig, "kubeconfig", c.Kubeconfig, "path of a kubeconfig (default: $KUBECONFIG, ~/.kube/config, then the Pod's account)")
	f.StringVar(&c.Context, "context", c.Context, "context in the kubeconfig (default: its current one)")
	f.StringVar(&c.PluginDir, "plugin-dir", c.PluginDir, "folder to search for manifests, and to follow as it changes")
	f.BoolVar(&c.PluginResources, "plugin-resources", c.PluginResources, "run the cluster's Plugin resources")
	f.StringVar(&c.PluginSelector, "plugin-selector", c.PluginSelector, "run only the plugins whose labels match, such as shard=a")
	f.StringVar(&c.AdminAddr, "admin-addr", c.AdminAddr, "address of /healthz, /readyz, /metrics and /status; empty turns them off")
	f.BoolVar(&c.Pprof, "pprof", c.Pprof, "also serve /debug/pprof/ there")
	f.StringVar(&c.MetricsAddr, "metrics-addr", c.MetricsAddr, "a second address, with only /healthz, /readyz and /metrics")
	f.StringVar(&c.CacheDir, "cache-dir", c.CacheDir, "folder for compiled code and pulled images")
	f.IntVar(&c.ImageCacheMiB, "image-cache-mib", c.ImageCacheMiB, "most MiB of pulled images to keep")
	f.StringVar(&c.TrustedKeys, "trusted-keys", c.TrustedKeys, "file of public keys, of which one must have signed each image")
	f.StringVar(&c.RegistryMirrors, "registry-mirrors", c.RegistryMirrors, "where to pull from instead, as in example.com=mirror.example.net/example,...")
	f.StringVar(&c.RegistryCA, "registry-ca", c.RegistryCA, "file of CA certificates to trust for registries, beside the system's")
	f.BoolVar(&c.LeaderElect, "leader-elect", c.LeaderElect, "reconcile only while holding the Lease")
	f.DurationVar(&c.LeaseDuration, "lease-duration", c.LeaseDuration, "how long a standby waits for a silent leader")
	f.StringVar(&c.LeaseName, "lease-name", c.LeaseName, "name of the Lease")
	f.StringVar(&c.LeaseNamespace, "lease-namespace", c.LeaseNamespace, "namespace of the Lease (default: the kubeconfig's or the Pod's)")
	f.StringVar(&c.MemoryBudget, "memory-budget", c.MemoryBudget, "most memory to use, such as 512Mi, or none (default: the container's limit)")
	f.StringVar(&c.WebhookAddr, "webhook-addr", c.WebhookAddr, "address on which to serve the plugins' webhooks, such as :9443; empty turns them off")
	f.StringVar(&c.WebhookService, "webhook-service", c.WebhookService, "NAMESPACE/NAME of the Service whose port 443 leads to --webhook-addr")
	f.StringVar(&c.WebhookURL, "webhook-url", c.WebhookURL, "https URL that leads to --webhook-addr, for a host outside the cluster")
	f.StringVar(&c.WebhookCertDir, "webhook-cert-dir", c.WebhookCertDir, "folder with tls.crt, tls.key and ca.crt (default: the host makes its own)")
	f.DurationVar(&c.WebhookDrain, "webhook-drain", c.WebhookDrain, "how long webhooks are still answered on shutdown")
	f.IntVar(&c.MaxStores, "max-stores", c.MaxStores, "most stores that one plugin's watches may use")
	f.DurationVar(&c.WatchTimeout, "watch-timeout", c.WatchTimeout, "longest use of one watch connection")
	f.BoolVar(&c.StreamingLists, "streaming-lists", c.StreamingLists, "fill stores through watches where the API server can, and not page by page")
	f.DurationVar(&c.IdleTimeout, "idle-timeout", c.IdleTimeout, "unload a plugin's code after this long with no work; 0 keeps it")
	f.DurationVar(&c.ShutdownGrace, "shutdown-grace", c.ShutdownGrace, "how long running reconciles may take to finish on shutdown")
	f.StringVar(&c.HTTPProxy, "http-proxy", c.HTTPProxy, "URL of a proxy for the HTTP and HTTPS requests of plugins")
	f.StringVar(&c.HTTPNoProxy, "http-no-proxy", c.HTTPNoProxy, "hosts, domains and networks that plugins reach without it, with commas between")
	f.StringVar(&c.LogLevel, "log-level", c.LogLevel, "debug, info, warn or error")
	f.StringVar(&c.LogFormat, "log-format", c.LogFormat, "text or json")
}

// NewLogger returns a logger with the config's level and format, such as New uses by default.
func (c Config) NewLogger(w io.Writer) *slog.Logger {
	var level slog.Level
	_ = level.UnmarshalText([]byte(c.LogLevel)) // New reports a bad one
	options := &slog.HandlerOptions{Level: level}
	if c.LogFormat == "json" {
		return slog.New(slog.NewJSONHandler(w, options))
	}
	return slog.New(slog.NewTextHandler(w, options))
}

// settingError is a value that a setting cannot have.
type settingError struct{ key, problem string }

func (e *settingError) Error() string { return e.key + ": " + e.problem }

func (c Config) validate() *settingError {
	need := func(ok bool, key, problem string) *settingError {
		if ok {
			return nil
		}
		return &settingError{key, problem}
	}
	const name = "must be a name of lower-case letters, digits and '-'"
	_, selectorErr := labels.Parse(c.PluginSelector)
	_, _, addrErr := net.SplitHostPort(c.AdminAddr)
	_, _, metricsErr := net.SplitHostPort(c.MetricsAddr)
	_, budgetOK := c.memoryBudget()
	return cmp.Or(
		need(selectorErr == nil, "pluginSelector", fmt.Sprintf("must be a label selector such as shard=a: %v", selectorErr)),
		need(c.AdminAddr == "" || addrErr == nil, "adminAddr", "must be HOST:PORT or :PORT, such as :8080, or empty to turn it off"),
		need(c.MetricsAddr == "" || metricsErr == nil, "metricsAddr", "must be HOST:PORT or :PORT, such as :8081, or empty to turn it off"),
		need(c.ImageCacheMiB >= 0, "imageCacheMiB", "must be 0 or more"),
		c.validateImages(),
		need(c.LeaseDuration >= leader.MinDuration, "leaseDuration", "must be at least "+leader.MinDuration.String()),
		need(len(validation.IsDNS1123Subdomain(c.LeaseName)) == 0, "leaseName", name),
		need(c.LeaseNamespace == "" || len(validation.IsDNS1123Label(c.LeaseNamespace)) == 0, "leaseNamespace", name),
		need(budgetOK, "memoryBudget", "must be at least 128Mi, with a unit as in 512Mi or 2Gi, or none"),
		c.validateWebhooks(),
		need(c.MaxStores >= 1, "maxStores", "must be at least 1"),
		need(c.WatchTimeout >= time.Second, "watchTimeout", "must be at least 1s"),
		need(c.IdleTimeout >= 0, "idleTimeout", "must be positive, or 0 to keep idle plugins in memory"),
		need(c.ShutdownGrace > 0, "shutdownGrace", "must be positive, such as 10s"),
		need(c.HTTPProxy == "" || egress.IsProxy(c.HTTPProxy), "httpProxy", "must be a URL such as http://proxy.example.com:3128, with the scheme http, https or socks5"),
		need(new(slog.Level).UnmarshalText([]byte(c.LogLevel)) == nil, "logLevel", "must be debug, info, warn or error"),
		need(c.LogFormat == "text" || c.LogFormat == "json", "logFormat", "must be text or json"),
	)
}
