// Roster keeps exactly one member ConfigMap for each key of the ConfigMap default/roster.
//
// Members have generated names and no owner, so the plugin is right only because a list shows its
// own writes at once, and because it learns of the roster's deletion however that happened.
package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/davit-run/davit/sdk"
)

const (
	namespace   = "default"
	rosterName  = "roster"
	memberLabel = "example.davit.dev/member"
)

type roster struct {
	Data       map[string]string `json:"data"`
	BinaryData map[string]string `json:"binaryData"`
}

type member struct {
	sdk.Meta `json:"metadata"`
}

var (
	rosters    = sdk.Kind[roster]("v1", "ConfigMap")
	members    = sdk.Kind[member]("v1", "ConfigMap")
	here       = sdk.InNamespaces(namespace)
	onlyMember = sdk.LabelSelector(memberLabel)
)

func init() {
	// A watch on one name runs its key at the start of every term, even if the object is gone.
	sdk.For(rosters, reconcile, here, sdk.ObjectName(rosterName)).Named("roster").
		Watches(members, sdk.WakeKey(rosters.Key(namespace, rosterName)), here, onlyMember, sdk.MetadataOnly()).
		OnDelete(func(ctx context.Context, end sdk.End[roster]) error {
			if end.Replaced {
				return nil // the new roster decides who stays
			}
			return converge(ctx, nil)
		})
}

func main() {}

func reconcile(ctx context.Context, r *roster) (sdk.Result, error) {
	wanted := map[string]bool{}
	for _, data := range []map[string]string{r.Data, r.BinaryData} {
		for key := range data {
			// A ConfigMap key has the characters of a label value, but not its length or its ends.
			if len(key) > 63 || strings.Trim(key, "-_.") != key {
				sdk.Warning(ctx, "InvalidKey", fmt.Sprintf("The key %q gets no member: it must have at most 63 characters, "+
					"and begin and end with a letter or digit.", key))
				continue
			}
			wanted[key] = true
		}
	}
	return sdk.Done, converge(ctx, wanted)
}

// converge keeps the oldest member of each wanted key, deletes all others, and creates the missing.
func converge(ctx context.Context, wanted map[string]bool) error {
	existing, err := members.List(ctx, here, onlyMember)
	if err != nil {
		return err
	}
	slices.SortStableFunc(existing, func(a, b *member) int { return a.CreationTimestamp.Compare(b.CreationTimestamp) })
	var errs []error
	for _, m := range existing {
		switch key := m.Labels[memberLabel]; {
		case m.Terminating() || m.Name == rosterName:
		case wanted[key]:
			delete(wanted, key)
		default:
			errs = append(errs, sdk.IgnoreNotFound(members.Delete(ctx, m)))
		}
	}
	for _, key := range slices.Sorted(maps.Keys(wanted)) {
		meta := sdk.Meta{Namespace: namespace, GenerateName: "member-", Labels: map[string]string{memberLabel: key}}
		_, err := members.Create(ctx, member{meta})
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}
