package scenario

import (
	"fmt"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/load/manifest"
	"github.com/davit-run/davit/host/internal/testing/hosttest"
)

// family is a plugin whose keys are Secrets, which own ConfigMaps.
func family() hosttest.Script {
	return watching("family", abi.Watch{APIVersion: "v1", Kind: "Secret"},
		configMaps(abi.Watch{Wake: abi.Wake{Mode: abi.WakeOwner, APIVersion: "v1", Kind: "Secret"}}))
}

// parent creates a Secret, and returns the metadata of an object that it owns.
func parent(e *hosttest.Env, name string) string {
	e.T.Helper()
	return `ownerReferences: [` + ownedBy("Secret", name, e.Apply(e.Key("v1", "Secret", name), "").Get("metadata.uid").Str) + `]`
}

// inGap does something while the watches of a resource are held, and then expires them.
func inGap(h *hosttest.Host, resource string, do func()) {
	h.Proxy.Hold(resource)
	do()
	h.Proxy.Expire(resource)
}

func endOf(r abi.Request) string {
	if r.End == nil {
		return "none"
	}
	return fmt.Sprintf("%s stale=%t %s", r.End.Reason, r.End.Stale, gjson.GetBytes(r.End.Object, "metadata.uid").Str)
}

func TestDeletionsInAGapAreDelivered(t *testing.T) {
	bothLists(t, func(t *testing.T, e *hosttest.Env, h *hosttest.Host) {
		uid := e.Apply(e.Key("v1", "Secret", "gone"), "").Get("metadata.uid").Str
		e.Apply(e.ConfigMap("child"), `{metadata: {`+parent(e, "bereft")+`}}`)
		parent(e, "untouched")
		p := h.Load(family())
		woken(p)
		inGap(h, "", func() {
			e.Delete(e.Key("v1", "Secret", "gone"))
			e.Delete(e.ConfigMap("child"))
		})
		gone := p.Await("gone")
		equal(t, "the end", endOf(gone), "deleted stale=true "+uid)
		equal(t, "the object", len(gone.Object), 0)
		equal(t, "the owner's end", endOf(p.Await("bereft")), "none")
		equal(t, "woken", woken(p), "bereft gone")
	})
}

func TestAnEndIsKeptUntilAReconcileSucceeds(t *testing.T) {
	e, h := fresh(t)
	key := e.ConfigMap("a")
	uid := e.Apply(key, "").Get("metadata.uid").Str
	script := watching("p", configMaps(abi.Watch{}))
	script.Reconcile = func(p *hosttest.Pass) { p.End(abi.Result{Outcome: abi.OutcomeTerminal}) }
	p := h.Load(script)
	woken(p)
	e.Delete(key)
	p.Await("a", hasEnd)
	p.Reload(script)
	h.Idle()
	p.Do(key, func(p *hosttest.Pass) {
		equal(t, "after failures and a reload", endOf(p.Request), "deleted stale=false "+uid)
	})
	p.Do(key, func(p *hosttest.Pass) { equal(t, "after a success", endOf(p.Request), "none") })
}

func TestATermStartsWithWhatWentWhileNoHostLed(t *testing.T) {
	bothLists(t, func(t *testing.T, e *hosttest.Env, h *hosttest.Host) {
		// The garbage collector would take an orphan that names a Secret, so the owner is named in a label.
		e.Apply(e.ConfigMap("orphan"), `{metadata: {labels: {owner: vanished}}}`)
		e.Apply(e.ConfigMap("finalized"), `{metadata: {finalizers: [a.b/c], ownerReferences: [`+ownedBy("Secret", "deleted", "no-such-uid")+`]}}`)
		script := family()
		script.Watches = append(script.Watches, configMaps(abi.Watch{ObjectName: "absent"}),
			configMaps(abi.Watch{Wake: abi.Wake{Mode: abi.WakeLabel, From: "owner", APIVersion: "v1", Kind: "Secret"}}))
		p := h.Load(script)
		for _, name := range []string{"absent", "vanished", "deleted"} {
			r := p.Await(name)
			equal(t, name, fmt.Sprint(len(r.Object), " ", endOf(r)), "0 none")
		}
	})
}

func TestARecreatedObjectComesWithTheOldOnesEnd(t *testing.T) {
	bothLists(t, func(t *testing.T, e *hosttest.Env, h *hosttest.Host) {
		key := e.Key("apps/v1", "Deployment", "d")
		uid := e.Apply(key, deployment).Get("metadata.uid").Str
		p := h.Load(watching("p", abi.Watch{APIVersion: key.APIVersion, Kind: key.Kind, Changes: []string{"metadata.generation"}}))
		for _, gap := range []bool{false, true} {
			woken(p)
			// While this reconcile runs, the key can only gather what happens.
			busy, old := p.Begin(key), uid
			p.Forget()
			h.Proxy.Hold("deployments")
			e.Delete(key)
			uid = e.Apply(key, deployment).Get("metadata.uid").Str
			if gap {
				h.Proxy.Expire("deployments")
			} else {
				h.Proxy.Release("deployments")
			}
			hosttest.Eventually(t, "the store has the new one", func() bool { return busy.Get(key).At("metadata.uid").Str == uid })
			busy.End(abi.Result{Outcome: abi.OutcomeRetry})
			equal(t, "the end", endOf(p.Await("d", shows("metadata.uid", uid))), fmt.Sprintf("deleted stale=%t %s", gap, old))
			h.Idle()
			history := h.History("", "", "d")
			equal(t, "the old one's failure set a backoff", history[len(history)-2].Next.IsZero(), true)
		}
	})
}

func TestAnObjectThatLeavesASelectorCanBeReleased(t *testing.T) {
	bothLists(t, func(t *testing.T, e *hosttest.Env, h *hosttest.Host) {
		key := e.ConfigMap("a")
		uid := e.Apply(key, `{metadata: {labels: {opt: in}, finalizers: [a.b/mine]}}`).Get("metadata.uid").Str
		deleted := e.Apply(e.ConfigMap("b"), `{metadata: {labels: {opt: in}}}`).Get("metadata.uid").Str
		p := h.Load(hosttest.Script{
			Watches: []abi.Watch{configMaps(abi.Watch{LabelSelector: "opt=in"})}, Spec: manifest.Spec{Finalizers: []string{"a.b/mine"}},
			Reconcile: func(p *hosttest.Pass) {
				if p.Request.End != nil && p.Request.End.Reason == abi.EndLeft {
					version := gjson.GetBytes(p.Request.End.Object, "metadata.resourceVersion").Str
					succeeds(t, p.Write("patch", key, `{metadata: {finalizers: [], resourceVersion: "`+version+`"}}`))
				}
			},
		})
		woken(p)
		e.Patch(key, `{metadata: {labels: {opt: null}}}`)
		e.Delete(e.ConfigMap("b"))
		left := p.Await("a")
		equal(t, "the end", fmt.Sprint(endOf(left), " ", len(left.Object)), "left stale=false "+uid+" 0")
		equal(t, "a deletion under the same selector", endOf(p.Await("b")), "deleted stale=false "+deleted)
		h.Idle()
		equal(t, "finalizers", e.Get(key).Get("metadata.finalizers").Exists(), false)
		p.Do(key, func(p *hosttest.Pass) {
			equal(t, "woken later, it is still not absent", p.Request.End.Reason, abi.EndLeft)
		})
	})
}

func TestAnEndIsUnknownIfTheServerWillNotTell(t *testing.T) {
	e, h := fresh(t)
	e.Account("blind")
	e.Grant("blind", `[{apiGroups: [""], resources: [configmaps, limitranges], verbs: [list, watch]}]`)
	uid := e.Apply(e.ConfigMap("a"), `{metadata: {labels: {opt: in}}}`).Get("metadata.uid").Str
	script := watching("p", configMaps(abi.Watch{LabelSelector: "opt=in"}))
	script.Spec.ServiceAccount = &manifest.Ref{Namespace: e.NS, Name: "blind"}
	p := h.Load(script)
	p.Await("a")
	e.Delete(e.ConfigMap("a"))
	equal(t, "the end", endOf(p.Await("a", hasEnd)), "unknown stale=true "+uid)
}

func TestBothOwnersWakeWhenAChildMoves(t *testing.T) {
	bothLists(t, func(t *testing.T, e *hosttest.Env, h *hosttest.Host) {
		from, to := parent(e, "from"), parent(e, "to")
		e.Apply(e.ConfigMap("child"), `{metadata: {`+from+`}}`)
		p := h.Load(family())
		woken(p)
		e.Apply(e.ConfigMap("child"), `{metadata: {`+to+`}}`)
		equal(t, "woken", woken(p), "from to")
		inGap(h, "configmaps", func() { e.Apply(e.ConfigMap("child"), `{metadata: {`+from+`}}`) })
		p.Await("from")
		equal(t, "woken after a gap", woken(p), "from to")
	})
}

func TestADeletionIsNotLostWhenAWatchIsReplaced(t *testing.T) {
	e, h := fresh(t)
	const labelled = `{metadata: {labels: {a: b}}}`
	uid := e.Apply(e.ConfigMap("gone"), labelled).Get("metadata.uid").Str
	e.Apply(e.ConfigMap("stays"), labelled)
	e.Apply(e.ConfigMap("outside"), "")
	p := h.Load(watching("p", configMaps(abi.Watch{})))
	woken(p)
	h.Proxy.Hold("configmaps")
	e.Delete(e.ConfigMap("gone"))
	p.Reload(watching("p", configMaps(abi.Watch{LabelSelector: "a=b"})))
	equal(t, "the end", endOf(p.Await("gone")), "deleted stale=true "+uid)
	equal(t, "woken", woken(p), "gone stays")
}
