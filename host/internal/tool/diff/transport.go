package diff

import (
	"fmt"
	"io"
	"net/http"

	"github.com/tidwall/gjson"
)

// dryTransport is the last check before the wire, so that no mistake elsewhere can change the cluster.
type dryTransport struct{ next http.RoundTripper }

func onlyDryRuns(next http.RoundTripper) http.RoundTripper { return dryTransport{next} }

func (t dryTransport) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t dryTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Method == http.MethodGet || isDryRun(req) {
		return t.next.RoundTrip(req)
	}
	if req.Body != nil {
		_ = req.Body.Close() // nothing was read from it
	}
	return nil, fmt.Errorf("davit diff does not send %s %s, which is not a dry run", req.Method, req.URL.Path)
}

func isDryRun(req *http.Request) bool {
	if req.Method != http.MethodDelete || req.ContentLength == 0 {
		return req.URL.Query().Get("dryRun") == "All"
	}
	// The API server ignores the query of a delete that has a body.
	body, err := req.GetBody()
	if err != nil {
		return false
	}
	defer body.Close()
	options, _ := io.ReadAll(body) // it is in memory
	return gjson.GetBytes(options, "dryRun.0").Str == "All"
}
