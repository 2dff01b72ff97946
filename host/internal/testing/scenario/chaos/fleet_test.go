//go:build unix

package chaos

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/davit-run/davit/host"
	"github.com/davit-run/davit/host/controlplane"
	"github.com/davit-run/davit/host/internal/leader"
)

// fleet is the hosts that campaign for one lease.
type fleet struct {
	t         *testing.T
	leaseName string
	pluginDir string
	flags     []string
	ledger    *ledger
	started   int
}

// newFleet runs the website and roster examples unless pluginDir is changed. At the end of the test it
// checks every write against the lease.
func newFleet(t *testing.T, lease time.Duration) *fleet {
	f := &fleet{t: t, leaseName: strings.ToLower(rand.Text()), pluginDir: filepath.Join(workDir, "examples"), ledger: &ledger{lease: lease}}
	t.Cleanup(func() { f.ledger.audit(t) })
	return f
}

// process is one run of davit, behind a proxy of its own.
type process struct {
	t      *testing.T
	number int
	cmd    *exec.Cmd
	proxy  *controlplane.Proxy
	ledger *ledger
	exited chan struct{}

	mu  sync.Mutex
	log []byte
}

func (f *fleet) start() *process {
	proxy, err := controlplane.NewProxy(plane.RESTConfig())
	must(f.t, err)
	f.started++
	p := &process{t: f.t, number: f.started, proxy: proxy, ledger: f.ledger, exited: make(chan struct{})}
	proxy.Intercept(f.ledger.recorder(p.number))
	p.cmd = exec.CommandContext(f.t.Context(), filepath.Join(workDir, "davit"), append([]string{
		"run", "--kubeconfig", proxy.Kubeconfig(), "--plugin-dir", f.pluginDir,
		"--admin-addr", "127.0.0.1:0", "--lease-name", f.leaseName, "--lease-duration", f.ledger.lease.String(),
	}, f.flags...)...)
	p.cmd.Stderr = p
	must(f.t, p.cmd.Start())
	go func() {
		defer close(p.exited)
		_ = p.cmd.Wait() // callers read ProcessState
		proxy.Close()
	}()
	f.t.Cleanup(func() {
		if <-p.exited; f.t.Failed() && p.number > f.started-4 {
			log := p.logged()
			f.t.Logf("the end of the log of host %d:\n%s", p.number, log[max(0, len(log)-6000):])
		}
	})
	return p
}

// startLeader starts a host and waits until it leads.
func (f *fleet) startLeader() *process { return awaitLeader(f.t, f.startStandby()) }

// startStandby starts a host and waits until it is warm.
func (f *fleet) startStandby() *process {
	p := f.start()
	p.awaitReady()
	return p
}

func (p *process) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.log = append(p.log, b...)
	return len(b), nil
}

func (p *process) logged() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return string(p.log)
}

var adminAddress = regexp.MustCompile(`address=(127\.0\.0\.1:\d+)`)

func (p *process) get(path string) ([]byte, error) {
	select {
	case <-p.exited:
		p.t.Fatalf("host %d has exited: %v", p.number, p.cmd.ProcessState)
	default:
	}
	address := adminAddress.FindStringSubmatch(p.logged())
	if address == nil {
		return nil, errors.New("the host has not opened its admin address")
	}
	ctx, cancel := context.WithTimeout(p.t.Context(), 10*time.Second)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address[1]+path, nil)
	if err != nil {
		return nil, err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return body, cmp.Or(err, expect(resp.StatusCode == http.StatusOK, "%s of host %d: %s", path, p.number, body))
}

// status returns the zero value until the host answers.
func (p *process) status() (s host.Status) {
	if body, err := p.get("/status"); err == nil {
		must(p.t, json.Unmarshal(body, &s))
	}
	return s
}

func (p *process) leads() bool { return p.status().Leadership.Role == leader.RoleLeader }

func (p *process) awaitReady() {
	p.t.Helper()
	eventually(p.t, func() error {
		_, err := p.get("/readyz")
		return err
	})
}

func awaitLeader(t *testing.T, candidates ...*process) *process {
	t.Helper()
	var i int
	eventually(t, func() error {
		i = slices.IndexFunc(candidates, (*process).leads)
		return expect(i >= 0, "no host leads")
	})
	return candidates[i]
}

func (p *process) signal(s os.Signal) { must(p.t, p.cmd.Process.Signal(s)) }

func (p *process) kill() {
	p.signal(syscall.SIGKILL)
	<-p.exited
}

func (p *process) terminate() {
	p.t.Helper()
	p.signal(syscall.SIGTERM)
	p.awaitCleanExit()
}

func (p *process) awaitCleanExit() {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(patience):
		p.t.Fatalf("host %d does not exit", p.number)
	}
	if !p.cmd.ProcessState.Success() {
		p.t.Fatalf("host %d ended with %v:\n%s", p.number, p.cmd.ProcessState, p.logged())
	}
}

func (p *process) pause() (resume func()) {
	from := time.Now()
	p.signal(syscall.SIGSTOP)
	return func() {
		p.ledger.paused(p.number, from, time.Now())
		p.signal(syscall.SIGCONT)
	}
}

// cutOff stalls a host's requests for a resource, or all if that is empty, and holds its watches. heal
// breaks those requests. None of them reaches the API server.
func (p *process) cutOff(resource string) (heal func()) {
	ctx, cancel := context.WithCancel(p.t.Context())
	p.proxy.Hold(resource)
	remove := p.proxy.Intercept(func(r controlplane.Request, w http.ResponseWriter, forward func(http.ResponseWriter)) {
		if resource != "" && r.Resource != resource {
			forward(w)
			return
		}
		p.ledger.attempted(p.number, r)
		<-ctx.Done()
		panic(http.ErrAbortHandler)
	})
	return func() {
		remove()
		cancel()
		p.proxy.Cut(resource)
		p.proxy.Release(resource)
	}
}
