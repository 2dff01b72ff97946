package object

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/davit-run/davit/host/internal/api/fieldpath"
)

// MaxSelector is the most bytes in a label or field selector.
const MaxSelector = 8 << 10

// Filter picks objects of one resource: the scope of a store, or the question of a read.
type Filter struct {
	// Namespace and Name, where set, are the only ones that match.
	Namespace, Name string

	labels labels.Requirements
	fields fields.Requirements // all but the one that set Name
}

// NewFilter parses selectors. A field selector on metadata.name becomes the filter's Name.
func NewFilter(namespace, name, labelSelector, fieldSelector string) (Filter, error) {
	f := Filter{Namespace: namespace, Name: name}
	if len(labelSelector) > MaxSelector || len(fieldSelector) > MaxSelector {
		return f, fmt.Errorf("a selector is longer than %d bytes", MaxSelector)
	}
	var err error
	if labelSelector != "" {
		if f.labels, err = labels.ParseToRequirements(labelSelector); err != nil {
			return f, fmt.Errorf("labelSelector %q: %w", labelSelector, err)
		}
	}
	if fieldSelector == "" {
		return f, nil
	}
	parsed, err := fields.ParseSelector(fieldSelector)
	if err != nil {
		return f, fmt.Errorf("fieldSelector %q: %w", fieldSelector, err)
	}
	for _, r := range parsed.Requirements() {
		if r.Field == "metadata.name" && r.Operator != selection.NotEquals && r.Value != "" && f.Name == "" {
			f.Name = r.Value
		} else {
			f.fields = append(f.fields, r)
		}
	}
	return f, nil
}

// Labels returns the requirements of the label selector.
func (f Filter) Labels() labels.Requirements { return f.labels }

// LabelSelector returns the label selector in a canonical form.
func (f Filter) LabelSelector() string {
	terms := make([]string, len(f.labels))
	for i := range f.labels {
		terms[i] = strings.Replace(f.labels[i].String(), "==", "=", 1)
	}
	slices.Sort(terms)
	return strings.Join(terms, ",")
}

// FieldSelector returns the field selector, with the Name, in a canonical form.
func (f Filter) FieldSelector() string {
	var terms []string
	if f.Name != "" {
		terms = append(terms, "metadata.name="+fields.EscapeValue(f.Name))
	}
	for _, r := range f.fields {
		terms = append(terms, r.Field+string(r.Operator)+fields.EscapeValue(r.Value))
	}
	return strings.Join(terms, ",")
}

// Selective reports whether an object can leave the filter without being deleted.
func (f Filter) Selective() bool { return len(f.labels) > 0 || len(f.fields) > 0 }

// Holds reports whether an object of this name could match.
func (f Filter) Holds(n Name) bool {
	return (f.Namespace == "" || f.Namespace == n.Namespace) && (f.Name == "" || f.Name == n.Name)
}

// Covers reports whether every object that q matches also matches f, and can be picked from f's
// objects by q.MatchesMetadata. It may say no where the answer needs reasoning about values.
func (f Filter) Covers(q Filter) bool {
	if !f.Holds(Name{q.Namespace, q.Name}) || !slices.Equal(f.fields, q.fields) {
		return false
	}
	for i := range f.labels {
		if !slices.ContainsFunc(q.labels, func(have labels.Requirement) bool { return implies(&have, &f.labels[i]) }) {
			return false
		}
	}
	return true
}

// Positive reports whether a requirement holds only for its listed values.
func Positive(r *labels.Requirement) bool {
	return r.Operator() == selection.Equals || r.Operator() == selection.DoubleEquals || r.Operator() == selection.In
}

func implies(have, want *labels.Requirement) bool {
	if have.Key() != want.Key() {
		return false
	}
	if !Positive(have) {
		return have.Equal(*want)
	}
	return !slices.ContainsFunc(have.ValuesUnsorted(), func(v string) bool { return !want.Matches(labels.Set{have.Key(): v}) })
}

// MatchesMetadata reports whether the object matches all of the filter but its field selector.
func (f Filter) MatchesMetadata(o *Object) bool {
	if !f.Holds(o.Name) {
		return false
	}
	if len(f.labels) == 0 {
		return true
	}
	var have labels.Labels = labelText(o.Meta("labels").Raw)
	for i := range f.labels {
		if !f.labels[i].Matches(have) {
			return false
		}
	}
	return true
}

// Matches reports whether the object matches. The API server alone knows what a field selector makes of
// a field that is absent or no scalar, so then the answer is a guess and sure is false.
func (f Filter) Matches(o *Object) (match, sure bool) {
	if !f.MatchesMetadata(o) {
		return false, true
	}
	match, sure = true, true
	for _, r := range f.fields {
		v := gjson.Parse(o.meta)
		path, inMeta := strings.CutPrefix(r.Field, "metadata.")
		if !inMeta {
			v = gjson.Parse(o.text())
		}
		for key := range strings.SplitSeq(path, ".") {
			v = fieldpath.Member(v, key)
		}
		text, known := scalar(v)
		holds := (text == r.Value) == (r.Operator != selection.NotEquals)
		if known && !holds {
			return false, true
		}
		match, sure = match && holds, sure && known
	}
	return match, sure
}

// MayMatch reports whether the object is not known to lie outside the filter.
func (f Filter) MayMatch(o *Object) bool {
	match, sure := f.Matches(o)
	return match || !sure
}

// labelText serves a selector from the JSON text of metadata.labels.
type labelText string

func (l labelText) Lookup(key string) (string, bool) {
	v := fieldpath.Member(gjson.Parse(string(l)), key)
	return v.Str, v.Exists()
}

func (l labelText) Has(key string) bool { _, ok := l.Lookup(key); return ok }

func (l labelText) Get(key string) string { v, _ := l.Lookup(key); return v }
