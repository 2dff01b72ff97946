package scenario

import (
	"encoding/pem"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/load/manifest"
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
