package writer

import (
	"context"
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/api/kube"
	"github.com/davit-run/davit/host/internal/api/object"
)

// takeOver makes the fields of the managers that an apply names the plugin's own, in a write before it.
func (j *job) takeOver(ctx context.Context) error {
	if len(j.TakeOver) == 0 || j.DryRun {
		return nil
	}
	if j.Subresource != "" {
		return kube.Errorf(abi.CodeInvalid, "takeOver does not go with a subresource")
	}
	for attempt := 1; ; attempt++ {
		err := j.tryTakeOver(ctx)
		if err == nil || kube.Is(err, abi.CodeNotFound) {
			return nil
		}
		if !staleBase(err) || attempt == attempts {
			return fmt.Errorf("taking over the fields of %s %s: %w", j.Resource.Kind, j.name, err)
		}
	}
}

func (j *job) tryTakeOver(ctx context.Context) error {
	// Stores do not keep managedFields.
	resp, err := j.writer.client.Do(ctx, &kube.Request{Verb: "get", As: j.Policy().Account(), Resource: j.Resource, Name: j.name})
	if err != nil {
		return err
	}
	var live metav1.PartialObjectMetadata
	if err := json.Unmarshal(resp.Body, &live); err != nil {
		return err
	}
	version := object.Version(live.ResourceVersion)
	if j.uid != "" && j.uid != string(live.UID) || j.edit.Version != "" && j.edit.Version != version {
		return nil // the apply fails for it
	}
	edit, err := j.edit.TakeOver(&live, j.TakeOver)
	if edit == nil || err != nil {
		return err
	}
	write := *j.Write
	write.Verb, write.Write = "patch", &abi.Write{Key: j.Key}
	result, err := (&job{Write: &write, writer: j.writer, edit: edit, name: j.name}).send(ctx, "", version)
	if err != nil {
		return err
	}
	j.base, j.known, j.live = result.Object, true, true
	if j.edit.Version != "" {
		j.edit.Version = j.base.Version
	}
	return nil
}
