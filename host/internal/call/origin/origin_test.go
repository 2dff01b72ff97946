package origin

import (
	"strings"
	"testing"
)

func canonical(raw string) (string, error) {
	u, err := ParseURL(raw)
	if err != nil {
		return "", err
	}
	return Of(u)
}

func TestOriginsAreCanonical(t *testing.T) {
	for raw, want := range map[string]string{
		"https://API.Example.com/a?b":      "https://api.example.com:443",
		"HTTP://example.com:080":           "http://example.com:80",
		"https://example.com@other.test":   "https://other.test:443",
		"http://[0:0::1]:8080":             "http://[::1]:8080",
		"https://*.example.com":            "",
		"https://\u212aubernetes.io":       "",
		"ftp://user:hunter2@example.com":   "",
		"example.com?hunter2":              "",
		"https://example.com:0":            "",
		"https://example.com:70000":        "",
		"https://user:hunter2/@example.co": "",
		"https:hunter2":                    "",
	} {
		got, err := canonical(raw)
		if got != want || (err != nil) != (want == "") || err != nil && strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %q, %v; want %q", raw, got, err, want)
		}
	}
}

func TestAWildcardCoversSubdomainsAndTheNarrowestPatternWins(t *testing.T) {
	list := ParseValid([]string{"https://*.eu.example.com", "https://*.Example.com/", "https://a.eu.example.com"})
	for raw, want := range map[string]Pattern{
		"https://a.example.com":            "https://*.example.com:443",
		"https://a.b.EXAMPLE.com:443/x":    "https://*.example.com:443",
		"https://b.eu.example.com":         "https://*.eu.example.com:443",
		"https://a.eu.example.com":         "https://a.eu.example.com:443",
		"https://example.com":              "",
		"https://.example.com":             "",
		"https://notexample.com":           "",
		"https://a.example.com.other.test": "",
		"https://a.example.com@other.test": "",
		"https://a.example.com:8443":       "",
		"http://a.example.com:443":         "",
		"https://[::1%25a.example.com]":    "",
	} {
		if origin, err := canonical(raw); err != nil || list.Find(origin) != want {
			t.Errorf("%s: got %q, %v; want %q", raw, list.Find(origin), err, want)
		}
	}
}

func TestAPatternThatMeansLessThanItSeemsIsRefused(t *testing.T) {
	for _, entry := range []string{"https://*", "https://*.", "https://a*.test", "https://a.*.test", "https://*.*.test", "https://*.0.0.1", "https://*.0x1", "https://b.test/v1"} {
		if p, err := ParsePattern(entry); err == nil {
			t.Errorf("%s was read as %s", entry, p)
		}
	}
}
