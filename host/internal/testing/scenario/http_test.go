package scenario

import (
	"crypto/tls"
	"encoding/json"
	"encoding/pem"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/load/manifest"
	"github.com/davit-run/davit/host/internal/observe/status"
	"github.com/davit-run/davit/host/internal/testing/hosttest"
)

func fetch(pass *hosttest.Pass, url string) hosttest.Reply {
	return pass.Call(abi.Call{HTTP: &abi.HTTP{URL: url}})
}

func TestHTTPReachesOnlyTheManifestsOrigins(t *testing.T) {
	_, h := fresh(t)
	var strays atomic.Int32
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { strays.Add(1) }))
	defer other.Close()
	allowed := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/away" {
			http.Redirect(w, r, other.URL, http.StatusFound)
			return
		}
		body, _ := io.ReadAll(r.Body)
		w.Header().Set("Seen", r.Method+" "+r.Header.Get("Authorization"))
		w.WriteHeader(http.StatusAccepted)
		_, _ = w.Write(body)
	}))
	defer allowed.Close()
	bundle := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: allowed.Certificate().Raw})
	p := h.Load(hosttest.Script{Spec: manifest.Spec{HTTP: manifest.HTTP{Allow: []string{allowed.URL}, CABundle: string(bundle)}}})

	p.Do(job, func(pass *hosttest.Pass) {
		const body = "\x00\xff not text"
		request := &abi.HTTP{Method: http.MethodPut, URL: allowed.URL, Headers: map[string][]string{"Authorization": {"token"}}, Body: []byte(body)}
		if r := succeeds(t, pass.Call(abi.Call{HTTP: request})).HTTP; r != nil {
			equal(t, "status", r.Status, http.StatusAccepted)
			equal(t, "body", string(r.Body), body)
			equal(t, "the request", http.Header(r.Headers).Get("Seen"), "PUT token")
		}
		fails(t, fetch(pass, other.URL), abi.CodeDenied, "spec.http.allow")
		fails(t, fetch(pass, allowed.URL+"/away"), abi.CodeDenied, "redirected to "+other.URL)
	})
	equal(t, "requests to the other origin", strays.Load(), 0)
}

func TestHTTPEndsWithTheReconcilesDeadline(t *testing.T) {
	_, h := fresh(t)
	var abandoned atomic.Bool
	silent := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		<-r.Context().Done()
		abandoned.Store(true)
	}))
	t.Cleanup(silent.Close)
	p := h.Load(hosttest.Script{
		Spec:      manifest.Spec{HTTP: manifest.HTTP{Allow: []string{silent.URL}}, Limits: manifest.Limits{Timeout: &metav1.Duration{Duration: 5 * time.Second}}},
		Reconcile: func(pass *hosttest.Pass) { fetch(pass, silent.URL) },
	})
	p.Wake(job)
	hosttest.Eventually(t, "the request is abandoned and the reconcile has failed", func() bool {
		return abandoned.Load() && len(h.History("", "", job.Name)) > 0
	})
	contains(t, "the failure", h.History("", "", job.Name)[0].Message, "deadline of 5s")
}

func TestCertificatesComeFromSecretsAndFollowThem(t *testing.T) {
	e, h := fresh(t)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.TLS.PeerCertificates[0].DNSNames[0])
	}))
	server.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	server.StartTLS()
	defer server.Close()
	issue := func(name string, ca []byte) {
		certificate, key, err := cert.GenerateSelfSignedCertKey(name, nil, nil)
		hosttest.Must(t, err)
		data, _ := json.Marshal(map[string][]byte{"tls.crt": certificate, "tls.key": key, "ca.crt": ca, "keystore.p12": {0xff}})
		e.Apply(e.Key("v1", "Secret", "client"), `{"data":`+string(data)+`}`)
	}
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	issue("first", ca)
	secret := manifest.Ref{Namespace: e.NS, Name: "client"}
	p := h.Load(hosttest.Script{Spec: manifest.Spec{HTTP: manifest.HTTP{Allow: []string{server.URL}, Origins: []manifest.Origin{
		{Origin: server.URL, ClientCertificateFrom: &manifest.ConfigSource{SecretRef: secret}, CABundleFrom: &manifest.SecretKey{SecretRef: secret}},
	}}}})
	wantSeenAs := func(name string) {
		t.Helper()
		p.Do(job, func(pass *hosttest.Pass) {
			if r := succeeds(t, fetch(pass, server.URL)).HTTP; r != nil {
				equal(t, "the client", string(r.Body), name)
			}
		})
	}
	wantSeenAs("first")

	issue("broken", []byte("not PEM"))
	hosttest.Eventually(t, "the bad Secret is reported", func() bool { return strings.Contains(p.Status().Error, "origins[0].caBundleFrom: the Secret") })
	wantSeenAs("first")
	issue("second", ca)
	hosttest.Eventually(t, "the plugin loads again", func() bool { return p.Status().Loads == 2 })
	wantSeenAs("second")

	h.Idle()
	equal(t, "counted requests", h.Metric("davit_http_requests_total", `origin="`+server.URL+`"`, `code="200"`), 3)
	if want := (status.HTTPCall{Method: "GET", Origin: server.URL, Result: "200", Count: 1}); !slices.Contains(h.History("", "", job.Name)[0].HTTP, want) {
		t.Errorf("the history has %+v", h.History("", "", job.Name)[0].HTTP)
	}
}

func TestAPendingRequestEndsWithItsReconcile(t *testing.T) {
	_, h := fresh(t)
	arrived, abandoned := make(chan struct{}), make(chan struct{})
	silent := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		close(arrived)
		<-r.Context().Done()
		close(abandoned)
	}))
	t.Cleanup(silent.Close)
	p := h.Load(hosttest.Script{Spec: manifest.Spec{HTTP: manifest.HTTP{Allow: []string{silent.URL}}}})
	p.Do(job, func(pass *hosttest.Pass) {
		number := succeeds(t, pass.Call(abi.Call{HTTP: &abi.HTTP{URL: silent.URL, WaitMillis: 1}})).Pending
		<-arrived
		equal(t, "the request that is still pending", pass.Call(abi.Call{Await: &abi.Await{Pending: number, WaitMillis: 1}}).Pending, number)
		fails(t, pass.Call(abi.Call{Await: &abi.Await{Pending: 1 << 40}}), abi.CodeInvalid, "pending request")
	})
	<-abandoned
}

func TestAPendingRequestOutlastsTheGrowthOfItsGuestsMemory(t *testing.T) {
	_, h := fresh(t)
	grown := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		select {
		case <-grown:
		case <-r.Context().Done():
		}
	}))
	t.Cleanup(server.Close)
	p := h.Load(hosttest.Script{Spec: manifest.Spec{HTTP: manifest.HTTP{Allow: []string{server.URL}}}})
	p.Do(job, func(pass *hosttest.Pass) {
		number := succeeds(t, pass.Call(abi.Call{HTTP: &abi.HTTP{Method: http.MethodPost, URL: server.URL, WaitMillis: 1}})).Pending
		before := h.Metric("davit_guest_memory_bytes")
		pass.Raw(strings.Repeat(" ", 2<<20))
		equal(t, "the memory has grown", h.Metric("davit_guest_memory_bytes") > before, true)
		close(grown)
		succeeds(t, pass.Call(abi.Call{Await: &abi.Await{Pending: number}}))
	})
}
