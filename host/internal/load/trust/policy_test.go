package trust

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
)

func TestTheRuleWithTheLongestPrefixApplies(t *testing.T) {
	s := &site{dir: t.TempDir()}
	policy := &Policy{Rules: []Rule{
		{Prefix: "example.com/team/sandbox/", AllowUnsigned: true},
		{Prefix: "example.com", Keys: []string{s.write("site", publicKey())}},
		{Prefix: "example.com/team", Keys: []string{s.write("team", publicKey())}},
	}}
	strict, open := must(New("", policy)), must(New(s.write("any", publicKey()), policy))
	judge := func(trust *Trust, image string) string {
		switch signers, err := trust.SignersOf(image); {
		case err != nil:
			return "refused"
		case signers != nil:
			return filepath.Base(signers.keyFiles[0])
		}
		return "unsigned"
	}
	for image, want := range map[string]string{
		"example.com/team/app:v1":         "team team",
		"oci://EXAMPLE.com/team:v1":       "team team",
		"example.com/team-b/app:v1":       "site site",
		"example.com/team/sandbox/app:v1": "unsigned unsigned",
		"example.com/team/sandboxes:v1":   "team team",
		"example.com.example.net/team:v1": "refused any",
		"example.com:5000/team/app:v1":    "refused any",
	} {
		if got := judge(strict, image) + " " + judge(open, image); got != want {
			t.Errorf("%s: without and with trusted keys got %s, want %s", image, got, want)
		}
	}
}

func TestAFileOfKeysThatCannotBeUsedWholeIsRefused(t *testing.T) {
	s, key := &site{dir: t.TempDir()}, string(publicKey())
	for text, want := range map[string]string{
		"":                           "holds no key",
		key + key[:60]:               "damaged PEM block",
		strings.TrimSpace(key) + key: "damaged PEM block",
		strings.ReplaceAll(key, "PUBLIC", "ENCRYPTED SIGSTORE PRIVATE"): "give public keys only",
	} {
		if _, err := New(s.write("keys", []byte(text)), nil); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("for %q got %v, want %s", text, err, want)
		}
	}
}
