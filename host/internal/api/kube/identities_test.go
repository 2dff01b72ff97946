package kube

import (
	"reflect"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/davit-run/davit/host/internal/api/object"
)

func TestAProtobufPageGivesIdentitiesUnlessItIsCutShort(t *testing.T) {
	list := metav1.PartialObjectMetadataList{
		ListMeta: metav1.ListMeta{ResourceVersion: "9", Continue: "more"},
		Items: []metav1.PartialObjectMetadata{
			{ObjectMeta: metav1.ObjectMeta{
				Name: "a", GenerateName: "x", Namespace: "n", UID: "u1", ResourceVersion: "7", Generation: 3,
				OwnerReferences: []metav1.OwnerReference{{Name: "owner", UID: "u0"}}, ManagedFields: []metav1.ManagedFieldsEntry{{Manager: "m"}},
			}},
			{ObjectMeta: metav1.ObjectMeta{Name: "b", UID: "u2", ResourceVersion: "8"}},
		},
	}
	raw, err := list.Marshal()
	if err != nil {
		t.Fatal(err)
	}
	envelope, err := (&runtime.Unknown{TypeMeta: runtime.TypeMeta{Kind: "PartialObjectMetadataList"}, Raw: raw}).Marshal()
	if err != nil {
		t.Fatal(err)
	}
	body := append([]byte("k8s\x00"), envelope...)
	want := Page{Version: "9", Continue: "more", Items: []*object.Object{
		{Name: object.Name{Namespace: "n", Name: "a"}, UID: "u1", Version: "7"},
		{Name: object.Name{Name: "b"}, UID: "u2", Version: "8"},
	}}
	if got, err := parseProtobufPage(body); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, %v; want %+v", got, err, want)
	}
	for length := range body {
		if got, err := parseProtobufPage(body[:length]); err == nil && !reflect.DeepEqual(got, want) {
			t.Errorf("the first %d bytes read as the list %+v", length, got)
		}
	}
}
