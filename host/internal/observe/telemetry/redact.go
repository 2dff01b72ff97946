package telemetry

import (
	"encoding/base64"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// Shorter values are left alone: hiding every "on" or "5m" would ruin messages, and show where they stood.
const (
	minSecret = 4
	minConfig = 8
)

// Redactor hides a plugin's config and Secret values in text that the plugin supplies.
type Redactor struct{ replacer *strings.Replacer }

// NewRedactor hides the values as they are, quoted, and in base64.
func NewRedactor(config json.RawMessage, secrets []string) *Redactor {
	var values []string
	add := func(value string, least int) {
		for _, v := range [...]string{value, strings.TrimSpace(value)} {
			if len(v) >= least {
				quoted := strconv.Quote(v)
				escaped, _ := json.Marshal(v)
				values = append(values, v, quoted[1:len(quoted)-1], string(escaped[1:len(escaped)-1]), base64.StdEncoding.EncodeToString([]byte(v)))
			}
		}
	}
	for _, s := range secrets {
		add(s, minSecret)
	}
	var walk func(_, v gjson.Result) bool
	walk = func(_, v gjson.Result) bool {
		if v.Type == gjson.JSON {
			v.ForEach(walk)
		}
		add(v.Str, minConfig)
		return true
	}
	walk(gjson.Result{}, gjson.ParseBytes(config))
	// The longest goes first, so that a value which starts with another is hidden whole.
	slices.SortFunc(values, func(a, b string) int { return len(b) - len(a) })
	pairs := make([]string, 0, 2*len(values))
	for _, v := range values {
		pairs = append(pairs, v, "[redacted]")
	}
	return &Redactor{strings.NewReplacer(pairs...)}
}

// Clean returns valid UTF-8 of about limit bytes at most, with the values hidden.
func (r *Redactor) Clean(text string, limit int) string {
	text = r.replacer.Replace(text)
	if len(text) > limit {
		text = text[:limit] + "..."
	}
	return strings.ToValidUTF8(text, "?")
}
