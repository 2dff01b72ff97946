// Package tools runs other projects' programs for tests. Each is installed into the user's cache folder on
// first use, and can reach nothing but loopback.
package tools

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gofrs/flock"
)

// Program is a program, and the shell script that installs it as bin/NAME in the working folder.
type Program struct{ name, version, install string }

func conda(name, pkg, version string) Program {
	return Program{name, version, fmt.Sprintf(`micromamba create --yes --quiet --prefix "$PWD/conda" --override-channels --channel conda-forge %s=%s
		ln -s ../conda/bin/%s bin/`, pkg, version, name)}
}

// The programs. conda-forge has no promtool, so Debian's package is unpacked, which needs no root either.
var (
	Cosign   = conda("cosign", "cosign", "3.0.4")
	Helm     = conda("helm", "kubernetes-helm", "4.2.0")
	Promtool = Program{"promtool", "debian", `mkdir -p lists/partial
		apt="apt-get -qq -o Dir::State::Lists=$PWD/lists -o Dir::Cache=$PWD -o Debug::NoLocking=1"
		$apt update
		$apt download promtool || $apt download prometheus
		dpkg-deb --fsys-tarfile *.deb | tar -x -C bin --strip-components 3 ./usr/bin/promtool
		rm -rf lists *.deb *.bin`}
)

func (p Program) path() (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "davit", p.name+"-"+p.version)
	path := filepath.Join(dir, "bin", p.name)
	if err := os.MkdirAll(filepath.Dir(dir), 0o750); err != nil {
		return "", err
	}
	lock := flock.New(dir + ".lock")
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer lock.Close()
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	script := `rm -rf "$0"; mkdir -p "$0/bin"; cd "$0"; ` + p.install
	if output, err := exec.Command("sh", "-ec", script, dir).CombinedOutput(); err != nil {
		_ = os.Remove(path) // it may be half written
		return "", fmt.Errorf("installing %s: %w; you can also put it at %s\n%s", p.name, err, path, output)
	}
	return path, nil
}

// Try runs the program in dir with none of the user's settings, and returns its standard output.
func (p Program) Try(t testing.TB, dir string, args ...string) (string, error) {
	t.Helper()
	path, err := p.path()
	if err != nil {
		t.Fatal(err)
	}
	// Go programs send all that is not for loopback to their proxy.
	outside := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		t.Errorf("%s %s tried to reach %s", p.name, args[0], r.Host)
		w.WriteHeader(http.StatusForbidden)
	}))
	defer outside.Close()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), path, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, &stdout, &stderr
	cmd.Env = []string{"HOME=" + t.TempDir(), "HTTP_PROXY=" + outside.URL, "HTTPS_PROXY=" + outside.URL, "COSIGN_PASSWORD="}
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("%s %s: %w\n%s%s", p.name, strings.Join(args, " "), err, &stdout, &stderr)
	}
	return stdout.String(), nil
}

// Run is Try, and fails the test on an error.
func (p Program) Run(t testing.TB, dir string, args ...string) string {
	t.Helper()
	output, err := p.Try(t, dir, args...)
	if err != nil {
		t.Fatal(err)
	}
	return output
}
