package runner

import (
	"encoding/json"
	"testing"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/api/object"
	"github.com/davit-run/davit/host/internal/call/message"
	"github.com/davit-run/davit/host/internal/call/policy"
	"github.com/davit-run/davit/host/internal/reconcile/watch"
)

// FuzzMessage gives any bytes to each reader of a guest's messages. None may panic or accept what is not JSON,
// and every refusal and every body that comes of them must be JSON.
func FuzzMessage(f *testing.F) {
	for _, seed := range []string{
		`{"abi":1,"controllers":[{"name":"a","fields":["spec.x"],"resyncMillis":9223372036854775807}],"watches":[{"name":"w","controller":"a","apiVersion":"v1","kind":"Pod"}]}`,
		`{"watch":{"name":"w","apiVersion":"apps/v1","kind":"Deployment","namespaces":["a"],"labelSelector":"a in (b),!c","fieldSelector":"metadata.name=x",` +
			`"wake":{"mode":"label","from":"a","apiVersion":"v1","kind":"Pod"},"changes":["spec.a[*].b"],"indexes":{"i":"metadata.labels[\"a.b\"]"}}}`,
		`{"create":{"key":{"name":"a"},"subresource":"eviction","body":{"deleteOptions":{"propagationPolicy":"Orphan","preconditions":{"uid":"u"}}}}}`,
		`{"patch":{"key":{"name":"a"},"patchType":"json","body":[{"op":"add","path":"/metadata/finalizers","value":["a"]}]}}`,
		`{"apply":{"key":{"name":"a"},"body":{"metadata":{"uid":"u"},"spec":{}},"fields":["metadata"]}}`,
		`{"update":{"key":{"name":"a"},"body":{"metadata":{"resourceVersion":"1"}}}}`, `{"delete":{"key":{},"propagation":"Background","dryRun":true}}`,
		`{"outcome":"requeue","afterMillis":5}`, `[[[["\\`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		_, resultErr := message.DecodeResult(text)
		initErr := new(declaration).read(text)
		call, err := message.DecodeCall(text)
		if !json.Valid(text) && (resultErr == nil || initErr == nil || err == nil) {
			t.Fatal("it was accepted")
		}
		if err == nil && call.Watch != nil {
			_, err = watch.NewSpec(*call.Watch)
		}
		if err != nil {
			if reply := message.Reply(abi.Reply{}, err); !json.Valid(reply) {
				t.Fatalf("the refusal is %q", reply)
			}
			return
		}
		for verb, w := range map[string]*abi.Write{"create": call.Create, "update": call.Update, "patch": call.Patch, "apply": call.Apply, "delete": call.Delete} {
			if w != nil {
				checkWrite(t, verb, w)
			}
		}
	})
}

func checkWrite(t *testing.T, verb string, w *abi.Write) {
	_, _ = object.ParseFields(w.Fields)
	e, err := policy.Inspect(policy.Target{Verb: verb, Type: &object.Type{APIVersion: "v1", Kind: "Namespace"}, Itself: true, IsNamespace: true}, w)
	if err != nil {
		return
	}
	_ = new(policy.Policy).CheckFinalizers(e, nil)
	if body := e.Body("u", "1"); !json.Valid(body) {
		t.Fatalf("it would send %q", body)
	}
}
