package source

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"

	"github.com/opencontainers/go-digest"
	"github.com/tidwall/gjson"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/api/kube"
	"github.com/davit-run/davit/host/internal/api/object"
	"github.com/davit-run/davit/host/internal/load/manifest"
)

var revisions = &kube.Resource{Type: &object.Type{APIVersion: "apps/v1", Kind: "ControllerRevision"}, Group: "apps", Plural: "controllerrevisions", Namespaced: true}

// LastGood names the last version of a Plugin resource that passed its probation, or needed none.
// Its spec holds config, so that is kept apart from the status, in a ControllerRevision in the host's namespace.
type LastGood struct {
	// Image is pinned to its digest, and Digest is the module's.
	Image  string `json:"image"`
	Digest string `json:"digest"`
	// Revision is the name of the ControllerRevision.
	Revision string `json:"revision"`
	// Generation is the resource's at the time.
	Generation int64 `json:"generation"`
}

// Supersedes reports whether the record, which may be nil, is of a later version than a declaration of the same resource.
func (g *LastGood) Supersedes(d Declaration) bool {
	return g != nil && d.Resource != nil && g.Generation > d.Resource.Generation && g.Revision != d.Revision()
}

func shortHash(text []byte) string { return digest.FromBytes(text).Encoded()[:20] }

// Version is a hash that changes with the spec, the module's file and the resource's UID.
func (d Declaration) Version() string {
	spec, _ := json.Marshal(d.Spec) // it was read from JSON
	if d.Resource != nil {
		spec = append(spec, d.Resource.UID...)
	}
	return shortHash(append(spec, d.Module.Digest...))
}

// Revision is the name under which a resource's spec is kept.
func (d Declaration) Revision() string { return d.Name + "-" + d.Version() }

// SaveRevision keeps a resource's spec until DeleteRevision, or until the resource is deleted.
func SaveRevision(ctx context.Context, client *kube.Client, fence func() error, namespace string, d Declaration) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	body, err := json.Marshal(struct {
		metav1.TypeMeta
		Metadata metav1.ObjectMeta `json:"metadata"`
		Revision int64             `json:"revision"`
		Data     manifest.Spec     `json:"data"`
	}{
		metav1.TypeMeta{APIVersion: revisions.APIVersion, Kind: revisions.Kind},
		metav1.ObjectMeta{Name: d.Revision(), OwnerReferences: []metav1.OwnerReference{{APIVersion: manifest.APIVersion, Kind: manifest.Kind, Name: d.Name, UID: types.UID(d.Resource.UID)}}},
		d.Resource.Generation, d.Spec,
	})
	if err == nil {
		_, err = client.Do(ctx, &kube.Request{Verb: "create", Resource: revisions, Name: object.Name{Namespace: namespace}, ContentType: "application/json", Body: body, Fence: fence})
	}
	if kube.Is(err, abi.CodeAlreadyExists) {
		return nil
	}
	return err
}

// DeleteRevision deletes a spec that is no longer the last good one.
func DeleteRevision(ctx context.Context, client *kube.Client, fence func() error, namespace, name string) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err := client.Do(ctx, &kube.Request{Verb: "delete", Resource: revisions, Name: object.Name{Namespace: namespace, Name: name}, ContentType: "application/json", Body: []byte("{}"), Fence: fence})
	if kube.Is(err, abi.CodeNotFound) {
		return nil
	}
	return err
}

// ReadLastGood returns the last good version of a resource. If its spec was not kept, that is the old image with the present spec.
func ReadLastGood(ctx context.Context, client *kube.Client, namespace string, d Declaration, last LastGood) (Declaration, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	o, err := client.Get(ctx, "", revisions, object.Name{Namespace: namespace, Name: last.Revision}, "")
	switch {
	case err == nil:
		d.Plugin = manifest.FromResource(d.Name, []byte(gjson.GetBytes(o.AppendJSON(nil, object.Fields{}), "data").Raw))
		if d.Err == nil && d.Revision() != last.Revision {
			return d, fmt.Errorf("the ControllerRevision %s/%s does not hold the spec that its name stands for", namespace, last.Revision)
		}
	case !kube.Is(err, abi.CodeNotFound) && !kube.Forbidden(err):
		return d, err
	}
	d.Spec.Module.Image, d.Resource = last.Image, &Resource{UID: d.Resource.UID, Generation: last.Generation}
	return d, d.Err
}

// ReadConfig returns a plugin's config as it is now.
func ReadConfig(ctx context.Context, client *kube.Client, p manifest.Plugin) (config Config, err error) {
	if len(p.Spec.Secrets()) == 0 {
		return Config{JSON: p.Spec.Config}, nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var first sync.Once
	FollowConfig(ctx, client, p, func(c Config, problem error) {
		first.Do(func() { config, err = c, problem })
		cancel()
	})
	first.Do(func() { err = ctx.Err() })
	return config, err
}
