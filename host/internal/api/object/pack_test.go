package object

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/davit-run/davit/host/internal/api/fieldpath"
)

var common = sync.OnceValue(func() (text string) {
	for n := range 60 {
		text += fmt.Sprintf(`"setting%d":"%x",`, n, rand.New(rand.NewPCG(0, uint64(n))).Uint64())
	}
	return text
})

// similar returns the text of one of many objects that differ in little but their noise.
func similar(i, noise int) string {
	var own strings.Builder
	for r := rand.New(rand.NewPCG(1, uint64(i))); own.Len() < noise; {
		own.WriteByte(byte('a' + r.IntN(26)))
	}
	return fmt.Sprintf(`{"metadata":{"name":"o%d"},"spec":{%s"finalizers":["f%d"],"node":"n%d"},"status":{"noise":%q}}`, i, common(), i, i, &own)
}

func TestPackedObjectsAreSmallerAndReadTheSame(t *testing.T) {
	kind := &Type{"v1", "Thing"}
	paths, _ := fieldpath.ParseAll([]string{"spec.node"})
	partial, _ := ParseFields([]string{"spec.node", "status"})
	var packer Packer
	var previous *Object
	for i := range 400 {
		noise := []int{10, 10, 10, 8000}[i%4]
		plain, _ := Parse(similar(i, noise), kind, false)
		o, _ := Parse(similar(i, noise), kind, false)
		packer.Pack(o)
		switch {
		case i < 100 && o.Size() != plain.Size():
			t.Fatalf("object %d of a small store was packed", i)
		case i > 350 && noise == 10 && o.Size() > plain.Size()/4, o.Size() > plain.Size():
			t.Fatalf("object %d went from %d bytes to %d", i, plain.Size(), o.Size())
		}
		for _, fields := range []Fields{{}, partial, MetadataFields} {
			if got, want := string(o.AppendJSON(nil, fields)), string(plain.AppendJSON(nil, fields)); got != want {
				t.Fatalf("object %d reads %s, want %s", i, got, want)
			}
		}
		values := o.Values(paths[0])
		filter, _ := NewFilter("", "", "", fmt.Sprint("spec.node=n", i))
		if match, sure := filter.Matches(o); !match || !sure {
			t.Fatalf("object %d does not match %s", i, filter.FieldSelector())
		}
		if Differs(o, plain, paths) || previous != nil && !Differs(previous, o, paths) {
			t.Fatalf("object %d compares wrongly", i)
		}
		if !slices.Equal(values, plain.Values(paths[0])) || !slices.Equal(o.SpecFinalizers(), plain.SpecFinalizers()) {
			t.Fatalf("object %d has the values %v and the finalizers %v", i, values, o.SpecFinalizers())
		}
		if bare := o.Metadata(kind); bare.Whole() || len(bare.Values(paths[0])) > 0 {
			t.Fatalf("the metadata of object %d has a body", i)
		}
		previous = o
	}
}
