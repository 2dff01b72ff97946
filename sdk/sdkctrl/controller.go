package sdkctrl

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"runtime"
	"strings"
	"time"
	"unicode"
	"unsafe"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/davit-run/davit/abi"
)

const library = "sigs.k8s.io/controller-runtime/pkg/"

// controller is what the library's own controller holds. That one is never started.
type controller struct {
	name string
	// reconciler is the library's controller, which recovers panics and applies ReconciliationTimeout.
	reconciler  reconcile.Reconciler
	concurrency int
	limiter     workqueue.TypedRateLimiter[reconcile.Request]
	logger      func(*reconcile.Request) logr.Logger
	// sources points at the list to which its Watch appends.
	sources *[]source.Source
	// kind is that of every key, or empty. Keys of two kinds would let one request run twice at once.
	kind schema.GroupVersionKind
}

// isLibraryType reports whether a value points at a generic struct of a package of the library.
func isLibraryType(value any, pkg, name string) bool {
	t := reflect.TypeOf(value)
	return t != nil && t.Kind() == reflect.Pointer && t.Elem().PkgPath() == library+pkg && strings.HasPrefix(t.Elem().Name(), name+"[")
}

// field returns the address of a struct's field, exported or not, or nil if it has none of that name and type.
// The library's controller is of an internal type, and does not export its sources.
func field[T any](pointer any, name string) *T {
	f := reflect.ValueOf(pointer).Elem().FieldByName(name)
	if !f.IsValid() || f.Type() != reflect.TypeFor[T]() {
		return nil
	}
	return (*T)(unsafe.Pointer(f.UnsafeAddr()))
}

var notInName = regexp.MustCompile(`[^A-Za-z0-9._-]`)

// plainName makes text fit to be the name of a controller or an index.
func plainName(text string) string {
	text = notInName.ReplaceAllString(text, "-")
	return text[:min(len(text), 63)]
}

func funcName(f any) string { return runtime.FuncForPC(reflect.ValueOf(f).Pointer()).Name() }

func captureController(r manager.Runnable) (*controller, error) {
	if _, ok := r.(cluster.Cluster); ok {
		return nil, fmt.Errorf("the second cluster %T cannot be added: a host serves one cluster", r)
	}
	if !isLibraryType(r, "internal/controller", "Controller") {
		name := fmt.Sprintf("%T", r)
		if f, ok := r.(manager.RunnableFunc); ok {
			name = funcName(f)
		}
		return nil, fmt.Errorf("the Runnable %s cannot be added: a plugin does nothing in the background; do its work in a reconcile, with RequeueAfter", name)
	}
	name := field[string](r, "Name")
	reconciler, plain := r.(reconcile.Reconciler)
	if name != nil && !plain {
		return nil, fmt.Errorf("the controller %s has a request type of its own, and a plugin's keys are a namespace and a name: use reconcile.Request", *name)
	}
	concurrency, sources := field[int](r, "MaxConcurrentReconciles"), field[[]source.Source](r, "startWatches")
	limiter, logger := field[workqueue.TypedRateLimiter[reconcile.Request]](r, "RateLimiter"), field[func(*reconcile.Request) logr.Logger](r, "LogConstructor")
	newQueue := field[func(string, workqueue.TypedRateLimiter[reconcile.Request]) workqueue.TypedRateLimitingInterface[reconcile.Request]](r, "NewQueue")
	if name == nil || concurrency == nil || sources == nil || limiter == nil || logger == nil || newQueue == nil {
		return nil, errors.New("this version of controller-runtime is not one that sdkctrl knows: use the one that the SDK's go.mod requires")
	}
	if elected, ok := r.(manager.LeaderElectionRunnable); ok && !elected.NeedLeaderElection() {
		return nil, fmt.Errorf("the controller %s sets NeedLeaderElection to false, and a plugin reconciles only on the leader: remove the option", *name)
	}
	if !strings.Contains(funcName(*newQueue), "NewTypedUnmanaged") {
		return nil, fmt.Errorf("the controller %s sets NewQueue, and a plugin's queue is the host's: remove the option", *name)
	}
	return &controller{name: plainName(*name), reconciler: reconciler, concurrency: *concurrency, limiter: *limiter, logger: *logger, sources: sources}, nil
}

// backoff reads the first and the longest delay off the rate limiter. The host counts a key's failures, which no
// one instance sees all of, and doubles the delay between those two.
func (c *controller) backoff() *abi.Backoff {
	var probe reconcile.Request
	defer c.limiter.Forget(probe)
	first := max(millis(c.limiter.When(probe)), 1)
	longest := first
	for range 40 {
		longest = max(longest, millis(c.limiter.When(probe)))
	}
	return &abi.Backoff{FirstMillis: first, LongestMillis: longest}
}

// key returns the key of a request. One that no object could have has no kind.
func (c *controller) key(r reconcile.Request) abi.Key {
	key := abi.Key{Namespace: r.Namespace, Name: r.Name}
	if r.Name != "" && isSegment(r.Name) && isSegment(r.Namespace) {
		key.APIVersion, key.Kind = c.kind.ToAPIVersionAndKind()
	}
	return key
}

// isSegment reports whether the host takes text as the namespace or name of an object.
func isSegment(s string) bool {
	return len(s) <= 512 && s != "." && s != ".." && !strings.ContainsAny(s, "/%") && !strings.ContainsFunc(s, unicode.IsControl)
}

// reconcile serves davit_reconcile.
func (in *instance) reconcile(ctx context.Context, input []byte, replay bool) []byte {
	var request struct {
		Controller string  `json:"controller"`
		Key        abi.Key `json:"key"`
	}
	result := abi.Result{Outcome: abi.OutcomeTerminal, Message: "the plugin has no such controller"}
	if err := json.Unmarshal(input, &request); err != nil {
		result.Message = err.Error()
	}
	for _, c := range in.controllers {
		if c.name == request.Controller {
			result = c.run(ctx, reconcile.Request{NamespacedName: types.NamespacedName{Namespace: request.Key.Namespace, Name: request.Key.Name}})
		}
	}
	for _, c := range in.controllers {
		if late := *c.sources; len(late) > 0 {
			*c.sources = nil
			result = abi.Result{Outcome: abi.OutcomeRetry, Message: fmt.Sprintf("the controller %s cannot watch %s once setup has returned: add the watch in SetupWithManager", c.name, sourceName(late[0]))}
		}
	}
	result.Replay = replay
	output, _ := json.Marshal(&result) // it holds nothing that can fail
	return output
}

func (c *controller) run(ctx context.Context, request reconcile.Request) abi.Result {
	result, err := c.reconciler.Reconcile(log.IntoContext(ctx, c.logger(&request).WithValues("reconcileID", uuid.NewUUID())), request)
	switch {
	case errors.Is(err, reconcile.TerminalError(nil)):
		return abi.Result{Outcome: abi.OutcomeTerminal, Message: err.Error()}
	case err != nil:
		return abi.Result{Outcome: abi.OutcomeRetry, Message: err.Error()}
	case result.RequeueAfter <= 0 && result.Requeue: //nolint:staticcheck // operators still return it
		return abi.Result{Outcome: abi.OutcomeRequeue, AfterMillis: millis(c.limiter.When(request))}
	}
	c.limiter.Forget(request)
	if result.RequeueAfter > 0 {
		return abi.Result{Outcome: abi.OutcomeRequeue, AfterMillis: millis(result.RequeueAfter)}
	}
	return abi.Result{Outcome: abi.OutcomeDone}
}

// millis rounds up, so that nothing runs early.
func millis(d time.Duration) int64 {
	if d <= 0 {
		return 0
	}
	return int64((d-1)/time.Millisecond) + 1
}
