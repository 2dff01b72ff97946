package policy

import (
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/csaupgrade"
)

// TakeOver returns the merge patch that gives the applying plugin the fields of other managers in an object,
// or nil if they have none. It changes o. Finalizers are left without an owner, so that no apply can remove them.
func (e *Edit) TakeOver(o *metav1.PartialObjectMetadata, managers []string) (*Edit, error) {
	found := false
	for i := range o.ManagedFields {
		entry := &o.ManagedFields[i]
		own := entry.Manager == e.Manager && entry.Operation == metav1.ManagedFieldsOperationApply
		if own || entry.Subresource != "" || entry.FieldsV1 == nil || !slices.Contains(managers, entry.Manager) {
			continue
		}
		fields, err := withoutFinalizers(entry.FieldsV1.GetRawBytes())
		if err != nil {
			return nil, err
		}
		// csaupgrade takes over only what was written by an update.
		entry.Operation, found = metav1.ManagedFieldsOperationUpdate, true
		entry.FieldsV1.SetRawBytes(fields)
	}
	if !found {
		return nil, nil
	}
	if err := csaupgrade.UpgradeManagedFields(o, sets.New(managers...), e.Manager); err != nil {
		return nil, err
	}
	entries, err := json.Marshal(o.ManagedFields)
	patch := &Edit{Target: e.Target, root: members{}, meta: members{"managedFields": entries}}
	patch.Verb = "patch"
	return patch, err
}

func withoutFinalizers(fields []byte) ([]byte, error) {
	root, err := parseMembers("managedFields", fields)
	if err != nil {
		return nil, err
	}
	meta, err := root.child("f:metadata")
	if _, ok := meta["f:finalizers"]; !ok {
		return fields, err
	}
	delete(meta, "f:finalizers")
	root["f:metadata"] = meta.encode()
	if len(meta) == 0 {
		delete(root, "f:metadata")
	}
	return root.encode(), nil
}
