package object

import (
	"slices"
	"testing"
)

const podText = `{"kind":"Pod","metadata":{"name":"p","namespace":"n","uid":"u","resourceVersion":"7","labels":{"a":"1"},"finalizers":["f"],
	"managedFields":[{"manager":"m","operation":"Apply","fieldsV1":{"f:metadata":{"f:finalizers":{}}}},{"manager":"other","operation":"Update"}]},
	"spec":{"nodeName":"x","big":9223372036854775807}}`

func parsed(t *testing.T) *Object {
	t.Helper()
	o, err := Parse(podText, &Type{"v1", "Pod"}, false)
	if err != nil {
		t.Fatal(err)
	}
	return o
}

func TestAnObjectKeepsAllButManagedFields(t *testing.T) {
	o := parsed(t)
	const want = `{"apiVersion":"v1","kind":"Pod","metadata":{"name":"p","namespace":"n","uid":"u","resourceVersion":"7","labels":{"a":"1"},"finalizers":["f"]},` +
		`"spec":{"nodeName":"x","big":9223372036854775807}}`
	if got := string(o.AppendJSON(nil, Fields{})); got != want {
		t.Errorf("got %s", got)
	}
	if got := o.FinalizerAppliers(); !slices.Equal(got, []string{"m"}) {
		t.Errorf("the managers that hold finalizers are %v", got)
	}
}

func filter(t *testing.T, f [3]string) Filter {
	t.Helper()
	parsed, err := NewFilter(f[0], "", f[1], f[2])
	if err != nil {
		t.Fatal(err)
	}
	return parsed
}

func TestAFilterCoversOnlyNarrowerQuestions(t *testing.T) {
	for _, c := range []struct {
		store, question [3]string
		want            bool
	}{
		{[3]string{}, [3]string{"n", "a=1", "metadata.name=p"}, true},
		{[3]string{"n"}, [3]string{}, false},
		{[3]string{"", "a"}, [3]string{"", "a=1,b"}, true},
		{[3]string{"", "a in (1,2)"}, [3]string{"", "a==2"}, true},
		{[3]string{"", "a=1"}, [3]string{"", "a in (1,2)"}, false},
		{[3]string{"", "a=1"}, [3]string{"", "a"}, false},
		{[3]string{"", "!a"}, [3]string{"", "a!=1"}, false},
		{[3]string{"", "", "metadata.name=p"}, [3]string{}, false},
		{[3]string{}, [3]string{"", "", "spec.nodeName=x"}, false},
		{[3]string{"", "", "spec.nodeName=x"}, [3]string{"n", "", "spec.nodeName=x"}, true},
	} {
		if got := filter(t, c.store).Covers(filter(t, c.question)); got != c.want {
			t.Errorf("%q covers %q: %t", c.store, c.question, got)
		}
	}
}

func TestAFieldSelectorIsSureOnlyOfFieldsThatAreThere(t *testing.T) {
	for selector, want := range map[string][2]bool{
		"spec.nodeName=x": {true, true}, "spec.nodeName!=x": {false, true}, "status.phase=Running": {false, false},
		"status.phase!=Running": {true, false}, "status.phase=Running,metadata.namespace=other": {false, true},
	} {
		if match, sure := filter(t, [3]string{"", "", selector}).Matches(parsed(t)); [2]bool{match, sure} != want {
			t.Errorf("%s: match %t, sure %t", selector, match, sure)
		}
	}
}
