package fieldpath

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

const doc = `{"a":{"b.c":1,"d":[{"e":"x"},{},{"e":9007199254740993}],"":{"*":true}},"f\"g":null}`

func TestPathsFindTheirValues(t *testing.T) {
	for path, want := range map[string]string{
		`a["b.c"]`: "1", `a.d[*].e`: `"x",,9007199254740993`, `a[""]["*"]`: "true", `["f\"g"]`: "null", `a.missing.e`: "",
		`a.d.e`: `[{"e":"x"},{},{"e":9007199254740993}]`,
	} {
		p, err := Parse(path)
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		p.Visit(doc, func(v gjson.Result) { got = append(got, v.Raw) })
		if strings.Join(got, ",") != want {
			t.Errorf("%s gives %q, want %s", path, got, want)
		}
	}
}

func TestMalformedPathsAreRefused(t *testing.T) {
	for _, path := range []string{"", ".a", "a.", "a..b", "a[0]", "[*]", `a["b]`, `a["b"`, `a["b"]c`, "a b", strings.Repeat("a.", MaxSteps) + "a", strings.Repeat("a", MaxLength+1)} {
		if _, err := Parse(path); err == nil {
			t.Errorf("%.40q was accepted", path)
		}
	}
}

func TestASetCopiesItsPathsAndListsWhole(t *testing.T) {
	for paths, want := range map[string]string{
		`a["b.c"] x`:     `{"a":{"b.c":1}}`,
		`a.d.e ["f\"g"]`: `{"a":{"d":[{"e":"x"},{},{"e":9007199254740993}]},"f\"g":null}`,
		`a[""].x a[""]`:  `{"a":{"":{"*":true}}}`,
		`a[""] a[""].x`:  `{"a":{"":{"*":true}}}`,
	} {
		parsed, _ := ParseAll(strings.Fields(paths))
		set, err := NewSet(parsed)
		if got := string(set.Append(nil, doc)); err != nil || got != want {
			t.Errorf("%s gives %s, %v; want %s", paths, got, err, want)
		}
	}
}

// FuzzPath checks that a copy through any path is JSON, and has what the document has at that path.
func FuzzPath(f *testing.F) {
	for _, path := range []string{`a["b.c"]`, `a.d[*].e`, `a.d.e`, `["f\"g"]`, `a[""]`, `a..`} {
		f.Add(path, doc)
	}
	f.Fuzz(func(t *testing.T, path, text string) {
		p, err := Parse(path)
		var decoded map[string]json.RawMessage
		if err != nil || json.Unmarshal([]byte(text), &decoded) != nil || decoded == nil {
			return
		}
		values := func(doc string) (all string) {
			p.Visit(doc, func(v gjson.Result) { all += v.Raw + "," })
			return all
		}
		text = strings.TrimSpace(text)
		want := values(text)
		if set, err := NewSet([]Path{p}); err == nil {
			if copied := set.Append(nil, text); !json.Valid(copied) || values(string(copied)) != want {
				t.Errorf("the copy is %s", copied)
			}
		}
	})
}
