package controlplane

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

const (
	kubernetesVersion    = "1.34"
	streamingEtcdVersion = "v3.7.4"
	setupEnvtest         = "sigs.k8s.io/controller-runtime/tools/setup-envtest@v0.25.3"
)

// programs holds the paths of the programs to run. manager may be empty.
type programs struct{ etcd, apiServer, manager string }

func findPrograms(ctx context.Context, opts Options) (found programs, err error) {
	dir := os.Getenv("KUBEBUILDER_ASSETS")
	if dir == "" {
		dir, err = cached(ctx, "kubernetes-"+kubernetesVersion, opts.Progress, installKubernetes)
		if err != nil {
			return found, err
		}
	}
	found = programs{program(dir, "etcd"), program(dir, "kube-apiserver"), program(dir, "kube-controller-manager")}
	switch {
	case opts.Etcd != "":
		found.etcd = program(filepath.Split(opts.Etcd))
		if found.etcd == "" {
			return found, fmt.Errorf("starting the control plane: Options.Etcd is %s, which is not a program", opts.Etcd)
		}
	case opts.StreamingEtcd && found.apiServer != "":
		etcdDir, err := cached(ctx, "etcd-"+streamingEtcdVersion, opts.Progress, buildEtcd)
		if err != nil {
			return found, err
		}
		found.etcd = program(etcdDir, "etcd")
	}
	if found.etcd == "" || found.apiServer == "" {
		return found, fmt.Errorf("starting the control plane: %s must hold the programs etcd and kube-apiserver; "+
			"point KUBEBUILDER_ASSETS at a folder that does, or unset it to have them installed", dir)
	}
	if opts.NoControllerManager {
		found.manager = ""
	} else if found.manager == "" {
		fmt.Fprintf(opts.Progress, "%s has no kube-controller-manager: owned objects will not be garbage collected, "+
			"and deleted namespaces will stay Terminating. conda-forge's kubernetes-server has it.\n", dir)
	}
	return found, nil
}

// program returns the absolute path of a program in dir, or "" if there is none.
func program(dir, name string) string {
	path, err := filepath.Abs(filepath.Join(dir, name))
	if err == nil {
		path, _ = exec.LookPath(path)
	}
	return path
}

func cacheDir() (string, error) {
	dir, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("finding a cache folder for the control plane: %w", err)
	}
	dir = filepath.Join(dir, "davit", "controlplane")
	return dir, os.MkdirAll(dir, 0o750)
}

// An installer fills the empty folder dir, and returns the folder inside it that holds the programs.
type installer func(ctx context.Context, dir string, progress io.Writer) (bin string, err error)

// cached returns the programs' folder of a cache entry, and installs the entry if it is missing.
// The link "programs" is made last, so an interrupted install is done again.
func cached(ctx context.Context, name string, progress io.Writer, install installer) (string, error) {
	root, err := cacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(root, name)
	link := filepath.Join(dir, "programs")
	if _, err := os.Stat(link); err == nil {
		return link, nil
	}
	lock := flock.New(dir + ".lock")
	if locked, _ := lock.TryLock(); !locked {
		fmt.Fprintf(progress, "Waiting for another process to install %s\n", name)
		if _, err := lock.TryLockContext(ctx, 100*time.Millisecond); err != nil {
			return "", fmt.Errorf("waiting for %s: %w", lock.Path(), err)
		}
	}
	defer lock.Close()
	if _, err := os.Stat(link); err == nil {
		return link, nil
	}
	if err := errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o750)); err != nil {
		return "", fmt.Errorf("installing %s: %w", name, err)
	}
	bin, err := install(ctx, dir, progress)
	if err != nil {
		return "", err
	}
	return link, os.Symlink(bin, link)
}

func installKubernetes(ctx context.Context, dir string, progress io.Writer) (string, error) {
	fmt.Fprintf(progress, "Installing Kubernetes %s into %s (once)\n", kubernetesVersion, dir)
	prefix := filepath.Join(dir, "conda")
	_, condaErr := run(ctx, dir, progress, "micromamba", "create", "--yes", "--quiet", "--prefix", prefix,
		"--override-channels", "--channel", "conda-forge", "kubernetes-server="+kubernetesVersion, "etcd")
	if condaErr == nil {
		return filepath.Join(prefix, "bin"), nil
	}
	fmt.Fprintln(progress, "micromamba is missing or failed; trying setup-envtest")
	bin, envtestErr := run(ctx, dir, progress, "go", "run", setupEnvtest,
		"use", kubernetesVersion+".x", "--bin-dir", filepath.Join(dir, "envtest"), "--print", "path")
	if envtestErr == nil {
		return bin, nil
	}
	return "", fmt.Errorf(`cannot install etcd and kube-apiserver. Do one of these, and try again:
  - install micromamba (https://mamba.readthedocs.io), which fetches them from conda-forge without root
  - put etcd, kube-apiserver %s and, if you can, kube-controller-manager in a folder, and set KUBEBUILDER_ASSETS to it
From conda-forge: %w
With setup-envtest: %w`, kubernetesVersion, condaErr, envtestErr)
}

// buildEtcd builds in a module of its own, because etcd's go.mod rules out "go install".
func buildEtcd(ctx context.Context, dir string, progress io.Writer) (string, error) {
	const pkg = "go.etcd.io/etcd/server/v3"
	fmt.Fprintf(progress, "Building etcd %s into %s (once, about a minute)\n", streamingEtcdVersion, dir)
	goMod := fmt.Sprintf("module etcd\n\ngo 1.26\n\nrequire %s %s\n", pkg, streamingEtcdVersion)
	if err := os.WriteFile(filepath.Join(dir, "go.mod"), []byte(goMod), 0o600); err != nil {
		return "", err
	}
	if _, err := run(ctx, dir, progress, "go", "build", "-mod=mod", "-ldflags=-s -w", "-o", "etcd", pkg); err != nil {
		return "", fmt.Errorf("building etcd %s: %w", streamingEtcdVersion, err)
	}
	return dir, nil
}

// run runs a slow command and returns its output. It reports now and then that it is still at work.
func run(ctx context.Context, dir string, progress io.Writer, name string, args ...string) (string, error) {
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = dir, &stdout, &stderr, time.Second
	cmd.Env = append(os.Environ(), "GOWORK=off", "GOOS=", "GOARCH=")
	done := make(chan error)
	go func() { done <- cmd.Run() }()
	tick := time.NewTicker(15 * time.Second)
	defer tick.Stop()
	for start := time.Now(); ; {
		select {
		case <-tick.C:
			fmt.Fprintf(progress, "  still running %s (%s)\n", name, time.Since(start).Round(time.Second))
		case err := <-done:
			if err != nil && stderr.Len() > 0 {
				err = fmt.Errorf("%w\n%s", err, lastLines([]byte(stderr.String())))
			}
			return strings.TrimSpace(stdout.String()), err
		}
	}
}
