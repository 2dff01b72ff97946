package telemetry

import (
	"encoding/base64"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/tidwall/gjson"

	"github.com/davit-run/davit/host/internal/api/object"
)

// Shorter values are left alone: hiding every "on" or "5m" would ruin messages, and show where they stood.
const (
	minSecret = 4
	minConfig = 8
)

// Redactor hides a plugin's config and Secret values in text that the plugin supplies: as they are, quoted,
// and in base64. It is safe for concurrent use.
type Redactor struct {
	mu     sync.Mutex
	values []string
	// secrets are decoded only when there is text to clean, which for most reconciles is never.
	secrets []*object.Object
}

// NewRedactor returns the redactor of a version.
func NewRedactor(config json.RawMessage, secrets []string) *Redactor {
	r := &Redactor{}
	for _, s := range secrets {
		r.add(s, minSecret)
	}
	var walk func(_, v gjson.Result) bool
	walk = func(_, v gjson.Result) bool {
		if v.Type == gjson.JSON {
			v.ForEach(walk)
		}
		r.add(v.Str, minConfig)
		return true
	}
	walk(gjson.Result{}, gjson.ParseBytes(config))
	return r
}

// Fork returns a redactor that starts with the same values.
func (r *Redactor) Fork() *Redactor {
	r.mu.Lock()
	defer r.mu.Unlock()
	return &Redactor{values: slices.Clip(r.values)}
}

// Saw hides the values of an object from now on, if it is a Secret. o may be nil.
func (r *Redactor) Saw(o *object.Object) {
	if o != nil && *o.Type == object.Secret {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.secrets = append(r.secrets, o)
	}
}

func (r *Redactor) add(value string, least int) {
	for _, v := range slices.Compact([]string{value, strings.TrimSpace(value)}) {
		if len(v) >= least {
			quoted := strconv.Quote(v)
			escaped, _ := json.Marshal(v)
			forms := []string{v, quoted[1 : len(quoted)-1], string(escaped[1 : len(escaped)-1]), base64.StdEncoding.EncodeToString([]byte(v))}
			r.values = append(r.values, slices.Compact(forms)...)
		}
	}
}

// Clean returns valid UTF-8 of about limit bytes at most, with the values hidden.
func (r *Redactor) Clean(text string, limit int) string {
	if text == "" {
		return ""
	}
	// The longest goes first, so that a value which starts with another is hidden whole.
	found := r.find(text)
	slices.SortFunc(found, func(a, b string) int { return len(b) - len(a) })
	var pairs []string
	for _, v := range found {
		pairs = append(pairs, v, "[redacted]")
	}
	if pairs != nil {
		text = strings.NewReplacer(pairs...).Replace(text)
	}
	if len(text) > limit {
		text = text[:limit] + "..."
	}
	return strings.ToValidUTF8(text, "?")
}

func (r *Redactor) find(text string) (found []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, secret := range r.secrets {
		gjson.GetBytes(secret.AppendJSON(nil, object.Fields{}), "data").ForEach(func(_, v gjson.Result) bool {
			value, _ := base64.StdEncoding.DecodeString(v.Str) // the API server encoded it
			r.add(string(value), minSecret)
			return true
		})
	}
	r.secrets = nil
	for _, v := range r.values {
		if strings.Contains(text, v) {
			found = append(found, v)
		}
	}
	return found
}
