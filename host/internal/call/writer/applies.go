package writer

import (
	"crypto/sha256"
	"fmt"

	"k8s.io/utils/lru"

	"github.com/davit-run/davit/host/internal/api/kube"
	"github.com/davit-run/davit/host/internal/api/object"
)

// maxApplies bounds the remembered applies, at about 250 bytes each. Forgetting one costs one request.
const maxApplies = 100_000

// applies remembers the last apply of each plugin to each object, as hashes, which also covers the values that the
// API server stores in another form than they were sent. An entry needs no upkeep:
// it names the version that the apply returned, so it stops matching when the object moves on.
type applies struct{ last *lru.Cache }

type digest = [sha256.Size]byte

func newApplies() *applies { return &applies{lru.New(maxApplies)} }

func (j *job) slot() digest {
	return sha256.Sum256(fmt.Appendf(nil, "%s %q %s %s %q %q", j.Author.Plugin, j.FieldManager, j.Resource.Group, j.Resource.Plural, j.name, j.Subresource))
}

func (j *job) fingerprint(o *object.Object) digest {
	head := fmt.Appendf(make([]byte, 0, len(j.Body)+128), "%s %t %q %q %q ", j.Resource.APIVersion, j.Force, j.TakeOver, o.UID, o.Version)
	return sha256.Sum256(append(head, j.Body...))
}

func (a *applies) remember(j *job, result *object.Object) {
	a.last.Add(j.slot(), j.fingerprint(result))
}

// saved returns the result of an apply that is known to change nothing, or nil.
func (j *job) saved() *object.Object {
	if j.Verb != "apply" || j.DryRun || !j.edit.Itself || j.base == nil || j.base.Version == "" || j.mismatch() != nil {
		return nil
	}
	o := j.base
	if j.NeedBody && !o.Whole() {
		o, _ = j.Reader.Cached(j.Resource, j.name, true)
		if o == nil || o.Version != j.base.Version {
			return nil
		}
	}
	last, _ := j.writer.applied.last.Get(j.slot())
	if last == j.fingerprint(o) || len(j.TakeOver) == 0 && o.Applied(j.manager(), j.Subresource, kube.Text(j.Body)) {
		return o
	}
	return nil
}
