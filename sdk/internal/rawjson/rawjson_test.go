package rawjson

import (
	"bytes"
	"encoding/json"
	"reflect"
	"slices"
	"testing"
	"unicode/utf8"
)

func parse(t *testing.T, text []byte) (value any) {
	t.Helper()
	d := json.NewDecoder(bytes.NewReader(text))
	d.UseNumber()
	if err := d.Decode(&value); err != nil || !json.Valid(text) {
		t.Fatalf("%q is not JSON: %v", text, err)
	}
	return value
}

// scan builds what encoding/json would, and reports whether every object has distinct keys.
func scan(t *testing.T, text []byte) (value any, distinct bool) {
	distinct = true
	switch {
	case IsObject(text):
		members := map[string]any{}
		for c := Members(text); c.Next(); {
			key := string(c.Key())
			_, again := members[key]
			if !again && !bytes.Equal(Get(text, key), c.Value) {
				t.Fatalf("Get(%q, %q) is %q, want %q", text, key, Get(text, key), c.Value)
			}
			member, ok := scan(t, c.Value)
			members[key], distinct = member, distinct && ok && !again
		}
		return members, distinct
	case IsList(text):
		items := []any{}
		for _, text := range Split(text) {
			item, ok := scan(t, text)
			items, distinct = append(items, item), distinct && ok
		}
		return items, distinct
	case text[0] == '"':
		return String(text), true
	}
	return parse(t, text), true
}

func FuzzAgreesWithEncodingJSON(f *testing.F) {
	for _, seed := range []string{
		`{"a":{"b":[1,"]",{"c":"\\"}],"d":"\"}"},"e":9223372036854775807}`, ` { "a" : [ true , null ] , "" : -1.5e3 } `,
		`{"\u0061":"\ud83d\ude00\ud800","a":2}`, "{\"\xff\":\"\xc3\"}", `[[],{}]`, `{"a":`, `{"a" 1,,}`, `"\`, `[}`, `{]`, ``,
	} {
		f.Add([]byte(seed), "a")
	}
	f.Fuzz(func(t *testing.T, text []byte, key string) {
		if len(text) > 4096 {
			return // the test's own walk is quadratic in depth
		}
		text = bytes.Trim(text, " \t\r\n")
		set, removed, merged := Set(text, []byte("7"), key, "k"), Set(text, nil, key), Merge([]byte("{}"), text)
		_, _ = ParsePath(key)
		if !json.Valid(text) || !utf8.ValidString(key) {
			return // it is enough that nothing panicked
		}
		want := parse(t, text)
		got, distinct := scan(t, text)
		if !reflect.DeepEqual(got, want) {
			t.Fatalf("got %#v, want %#v", got, want)
		}
		if keys, err := ParsePath(FormatPath(key, "x", key)); err != nil || !slices.Equal(keys, []string{key, "x", key}) {
			t.Fatalf("the key %q came back as %q, %v", key, keys, err)
		}
		canonical, _ := json.Marshal(want)
		parse(t, merged)
		if !Equal(text, canonical) || Equal(text, Join([][]byte{text})) {
			t.Fatalf("Equal is wrong about %q", text)
		}
		if again, err := Append(nil, want); err != nil || !Equal(again, canonical) || !json.Valid(again) {
			t.Fatalf("Append gave %q, %v", again, err)
		}
		members, isObject := want.(map[string]any)
		if !isObject || !distinct {
			return
		}
		inner, ok := members[key].(map[string]any)
		if !ok {
			inner = map[string]any{}
		}
		inner["k"], members[key] = json.Number("7"), inner
		if got := parse(t, set); !reflect.DeepEqual(got, want) {
			t.Fatalf("Set gave %q", set)
		}
		delete(members, key)
		if !reflect.DeepEqual(parse(t, removed), want) {
			t.Fatalf("removing gave %q", removed)
		}
	})
}

func TestMergeFollowsMergePatchRules(t *testing.T) {
	for _, c := range [][3]string{
		{`{"a":1,"b":{"c":2,"d":3}}`, `{"b":{"c":null,"e":[null]},"f":null}`, `{"a":1,"b":{"d":3,"e":[null]}}`},
		{`{"a":[1]}`, `{"a":{"b":{"c":null}}}`, `{"a":{"b":{}}}`},
		{`{"a":1}`, `[2]`, `[2]`},
	} {
		if got := Merge([]byte(c[0]), []byte(c[1])); string(got) != c[2] {
			t.Errorf("%s with %s is %s, want %s", c[0], c[1], got, c[2])
		}
	}
}

func TestMalformedPathsAreRefused(t *testing.T) {
	for _, path := range []string{".", ".a", "a.", "a..b", "a b", "a[0]", "a[*]", `a["b`, `a["b"`, `a["b"]c`, `a.["b"]`} {
		if keys, err := ParsePath(path); err == nil {
			t.Errorf("%q was read as %q", path, keys)
		}
	}
}

func TestAppendWritesLiteralsAsMarshalDoesAndRefusesACycle(t *testing.T) {
	m := map[string]any{
		"z": []map[string]any{{"b": 1, "a": int64(-1 << 63)}, nil}, "y": []any(nil), "x": []any{true, nil, 1.5}, "w": "\"\\\xff", "v": map[string]any{},
	}
	want, _ := json.Marshal(m)
	if got, err := Append(nil, m); err != nil || !bytes.Equal(got, want) {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
	m["self"] = m
	if _, err := Append(nil, m); err == nil {
		t.Error("a cycle was accepted")
	}
}
