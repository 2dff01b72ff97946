// Package controlplane runs a real Kubernetes control plane on loopback, for tests and development:
// etcd, kube-apiserver and, for garbage collection and namespace deletion, kube-controller-manager.
// There are no nodes, so Pods are stored but never run.
//
// The programs come from the folder named by KUBEBUILDER_ASSETS, or else from a cache in the user's
// cache folder. An empty cache is filled from conda-forge if micromamba is installed, and otherwise
// by setup-envtest. Any number of processes may start control planes at once.
package controlplane

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"k8s.io/client-go/rest"
)

// Options configures Start. The zero value is ready to use.
type Options struct {
	// Progress receives a line for each slow step. Nil discards them.
	Progress io.Writer
	// StreamingEtcd uses an etcd on which the API server can stream lists, which the one from
	// conda-forge cannot. The first use builds it with the Go toolchain, which takes about a minute.
	StreamingEtcd bool
	// Etcd is the path of another etcd program. It overrides StreamingEtcd.
	Etcd string
	// NoControllerManager leaves out garbage collection and namespace deletion.
	NoControllerManager bool
}

// ControlPlane is a running control plane. Its methods are safe for concurrent use.
// RBAC is enforced and service account tokens work; Pods need no service account.
type ControlPlane struct {
	dir      string
	programs programs
	port     *port
	config   *rest.Config

	mu                       sync.Mutex
	etcd, apiServer, manager *process
	stopped                  bool
}

// etcdURL names a socket in the control plane's private folder, which is the working directory of
// every program. So etcd needs no port, and other users cannot reach it.
const etcdURL = "unix://localhost:2379"

// Start starts a control plane and waits until it is ready. ctx bounds only the start: call Stop to
// end it. On Linux its programs also end when this process does.
func Start(ctx context.Context, opts Options) (*ControlPlane, error) {
	if opts.Progress == nil {
		opts.Progress = io.Discard
	}
	found, err := findPrograms(ctx, opts)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "davit-controlplane-")
	if err != nil {
		return nil, fmt.Errorf("starting the control plane: %w", err)
	}
	c := &ControlPlane{dir: dir, programs: found}
	fmt.Fprintln(opts.Progress, "Starting etcd and kube-apiserver")
	if err := c.start(ctx); err != nil {
		c.Stop()
		return nil, fmt.Errorf("starting the control plane: %w", err)
	}
	return c, nil
}

func (c *ControlPlane) start(ctx context.Context) (err error) {
	c.port, err = reservePort()
	if err != nil {
		return err
	}
	c.config, err = writeCredentials(c.dir, c.port.number)
	if err != nil {
		return err
	}
	const peerURL = "unix://localhost:2380"
	c.etcd, err = startProcess(c.dir, c.programs.etcd,
		"--data-dir=etcd-data", "--unsafe-no-fsync", "--quota-backend-bytes=8000000000",
		"--heartbeat-interval=10", "--election-timeout=100",
		"--listen-client-urls="+etcdURL, "--advertise-client-urls="+etcdURL,
		"--listen-peer-urls="+peerURL, "--initial-advertise-peer-urls="+peerURL, "--initial-cluster=default="+peerURL)
	if err != nil {
		return err
	}
	err = c.etcd.await(ctx, func(context.Context) error {
		_, err := os.Stat(filepath.Join(c.dir, "localhost:2379"))
		return err
	})
	if err != nil {
		return err
	}
	if err := c.StartAPIServer(ctx); err != nil || c.programs.manager == "" {
		return err
	}
	c.manager, err = startProcess(c.dir, c.programs.manager,
		"--kubeconfig="+c.Kubeconfig(), "--controllers=namespace,garbagecollector",
		"--leader-elect=false", "--secure-port=0", "--kube-api-qps=500", "--kube-api-burst=1000")
	return err
}

// RESTConfig returns a new client configuration with administrator's rights and no rate limit.
func (c *ControlPlane) RESTConfig() *rest.Config { return rest.CopyConfig(c.config) }

// Kubeconfig returns the path of a kubeconfig with administrator's rights. Stop removes it.
func (c *ControlPlane) Kubeconfig() string { return filepath.Join(c.dir, kubeconfigFile) }

// HasControllerManager reports whether garbage collection and namespace deletion work. They do not
// with Options.NoControllerManager, or with envtest's programs, which lack kube-controller-manager.
func (c *ControlPlane) HasControllerManager() bool { return c.programs.manager != "" }

// StartAPIServer starts the API server again after StopAPIServer, on the same address and with the
// same data, and waits until it is ready.
func (c *ControlPlane) StartAPIServer(ctx context.Context) error {
	server, err := c.spawnAPIServer()
	if err != nil {
		return err
	}
	client, err := rest.HTTPClientFor(c.config)
	if err != nil {
		return err
	}
	defer client.CloseIdleConnections()
	return server.await(ctx, func(ctx context.Context) error {
		_, err := fetch(ctx, client, c.config.Host+"/readyz")
		if err == nil {
			_, err = fetch(ctx, client, c.config.Host+"/api/v1/namespaces/default")
		}
		return err
	})
}

func (c *ControlPlane) spawnAPIServer() (_ *process, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopped {
		return nil, errors.New("starting the API server: the control plane has been stopped")
	}
	if c.apiServer == nil {
		c.apiServer, err = startProcess(c.dir, c.programs.apiServer,
			"--etcd-servers="+etcdURL, "--bind-address=127.0.0.1", "--secure-port="+strconv.Itoa(c.port.number),
			"--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none", "--permit-address-sharing",
			"--tls-cert-file="+certFile, "--tls-private-key-file="+keyFile, "--token-auth-file="+tokenFile,
			"--authorization-mode=RBAC", "--disable-admission-plugins=ServiceAccount",
			"--service-account-key-file="+keyFile, "--service-account-signing-key-file="+keyFile,
			"--service-account-issuer=https://kubernetes.default.svc", "--service-cluster-ip-range=10.96.0.0/16")
	}
	return c.apiServer, err
}

// StopAPIServer kills the API server, as a crash would. etcd keeps the data.
func (c *ControlPlane) StopAPIServer() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.apiServer.kill()
	c.apiServer = nil
}

// RestartAPIServer is StopAPIServer followed by StartAPIServer.
func (c *ControlPlane) RestartAPIServer(ctx context.Context) error {
	c.StopAPIServer()
	return c.StartAPIServer(ctx)
}

// Stop ends every program, waits for them and removes their data. It may be called more than once.
func (c *ControlPlane) Stop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopped {
		return
	}
	c.stopped = true
	c.manager.kill()
	c.apiServer.kill()
	c.etcd.kill()
	c.port.release()
	_ = os.RemoveAll(c.dir)
}
