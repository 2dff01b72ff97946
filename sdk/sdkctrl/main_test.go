//go:build !wasip1

package sdkctrl

import (
	"context"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/davit-run/davit/sdk/sdktest"
)

func TestMain(m *testing.M) {
	Setup(scheme.Scheme, func(mgr ctrl.Manager) error { return current.Load().setup(mgr) }, ManagerOptions(func(options *ctrl.Options) error {
		*options = current.Load().options
		return nil
	}))
	sdktest.Main(m)
}

// testOperator is the operator of the running test.
type testOperator struct {
	setup   func(ctrl.Manager) error
	options ctrl.Options
}

var current atomic.Pointer[testOperator]

// stopped returns a harness for an operator that the test then gives to run.
func stopped(t *testing.T) *sdktest.Harness {
	return sdktest.Start(t, sdktest.Dir("testdata"), sdktest.Native(), sdktest.Stopped())
}

func run(h *sdktest.Harness, o testOperator) {
	current.Store(&o)
	h.StartHost()
}

// inReconcile runs a function in one reconcile, and waits for it. It may not stop the test.
func inReconcile(h *sdktest.Harness, options ctrl.Options, f func(context.Context, ctrl.Manager)) {
	trigger := h.Apply(`{apiVersion: v1, kind: LimitRange, metadata: {name: trigger}}`)
	var done atomic.Bool
	run(h, testOperator{options: options, setup: func(mgr ctrl.Manager) error {
		return ctrl.NewControllerManagedBy(mgr).For(&corev1.LimitRange{}).Complete(reconcile.Func(func(ctx context.Context, r ctrl.Request) (ctrl.Result, error) {
			if r.Namespace == trigger.Namespace && !done.Load() {
				f(ctx, mgr)
				done.Store(true)
			}
			return ctrl.Result{}, nil
		}))
	}})
	h.Eventually("the reconcile has returned", done.Load)
}
