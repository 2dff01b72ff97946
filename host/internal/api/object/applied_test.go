package object

import "testing"

// The scenario tests cover maps and keyed lists on a real API server.
func TestAnApplyIsKnownToChangeNothingOnlyForItsOwnEntry(t *testing.T) {
	o, err := Parse(`{"metadata":{"name":"a","managedFields":[
		{"manager":"m","operation":"Apply","apiVersion":"t/v1","fieldsV1":{"f:spec":{"f:set":{"v:\"a\"":{},"v:1":{}}}}},
		{"manager":"m","operation":"Apply","apiVersion":"t/v1","subresource":"status","fieldsV1":{"f:status":{"f:n":{}}}},
		{"manager":"old","operation":"Apply","apiVersion":"t/v0","fieldsV1":{"f:status":{"f:n":{}}}},
		{"manager":"gone","operation":"Apply","apiVersion":"t/v1","fieldsV1":{"f:missing":{}}},
		{"manager":"updater","operation":"Update","apiVersion":"t/v1","fieldsV1":{"f:status":{"f:n":{}}}}]},
		"spec":{"set":["a","other",1]},"status":{"n":1}}`, &Type{"t/v1", "Thing"}, false)
	if err != nil {
		t.Fatal(err)
	}
	for _, test := range []struct {
		manager, subresource, body string
		want                       bool
	}{
		{"m", "", `{"kind":"Thing","metadata":{"name":"a"},"spec":{"set":["\u0061",1]}}`, true},
		{"m", "", `{"spec":{"set":[1,"a"]}}`, false},
		{"m", "", `{"spec":{"set":["a","1"]}}`, false},
		{"m", "", `{"spec":{"set":["a",1],"more":null}}`, false},
		{"m", "", `{"spec":{"set":["a",1]},"metadata":{"labels":{}}}`, false},
		{"m", "status", `{"status":{"n":1}}`, true},
		{"m", "", `{"status":{"n":1}}`, false},
		{"old", "", `{"status":{"n":1}}`, false},
		{"gone", "", `{"missing":null}`, false},
		{"updater", "", `{"status":{"n":1}}`, false},
	} {
		if got := o.Applied(test.manager, test.subresource, test.body); got != test.want {
			t.Errorf("%+v: got %v", test, got)
		}
	}
}
