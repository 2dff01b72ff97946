// Package trust decides which images may run, and checks their signatures with no network.
package trust

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/davit-run/davit/host/internal/load/oci"
)

// Policy says who must have signed the images of each registry. An image that no rule covers is refused,
// unless the host has trusted keys for all images.
type Policy struct {
	// TrustedRoot is the path of a Sigstore trusted root, against which identities are checked.
	TrustedRoot string `json:"trustedRoot"`
	// Rules need no order. The one with the longest prefix applies.
	Rules []Rule `json:"rules"`
}

// Rule accepts an image that any one of its keys or identities has signed.
type Rule struct {
	// Prefix is a registry with an optional path, or * for any image.
	Prefix string `json:"prefix"`
	// Keys are paths of files of PEM public keys.
	Keys []string `json:"keys"`
	// Identities are those who may sign with a short-lived certificate.
	Identities []Identity `json:"identities"`
	// AllowUnsigned stands in place of keys and identities.
	AllowUnsigned bool `json:"allowUnsigned"`
}

// Identity is a keyless signer.
type Identity struct {
	// Issuer is the URL of the OIDC provider.
	Issuer string `json:"issuer"`
	// Subject is the certificate's email address or URI.
	Subject string `json:"subject"`
	// SubjectPattern, in place of Subject, is a regular expression that the whole subject must match.
	SubjectPattern string `json:"subjectPattern"`
}

const anyImage = "*"

// Validate returns the first field that is wrong, and its problem. It reads no file, and p may be nil.
func Validate(p *Policy) (field string, problem error) {
	if p == nil {
		return "", nil
	}
	if len(p.Rules) == 0 {
		return "rules", errors.New("is empty; add a rule with a prefix and its keys")
	}
	for n, rule := range p.Rules {
		field, problem := p.validateRule(rule, p.Rules[:n])
		if problem != nil {
			return fmt.Sprintf("rules[%d]%s", n, field), problem
		}
	}
	return "", nil
}

func (p *Policy) validateRule(rule Rule, earlier []Rule) (field string, problem error) {
	if err := oci.CheckPrefix(rule.Prefix); err != nil && rule.Prefix != anyImage {
		return ".prefix", fmt.Errorf(`%w; or "*" alone, for any image`, err)
	}
	signed := len(rule.Keys)+len(rule.Identities) > 0
	switch {
	case slices.ContainsFunc(earlier, func(r Rule) bool { return r.scope() == rule.scope() }):
		return ".prefix", errors.New("is also that of an earlier rule; put their keys and identities into one")
	case signed && rule.AllowUnsigned:
		return ".allowUnsigned", errors.New("contradicts the rule's keys and identities; remove one or the other")
	case !signed && !rule.AllowUnsigned:
		return "", errors.New("trusts nobody; give it keys, identities or allowUnsigned: true")
	case len(rule.Identities) > 0 && p.TrustedRoot == "":
		return ".identities", errors.New("needs trustedRoot, the path of Sigstore's trusted_root.json")
	}
	for n, id := range rule.Identities {
		field := fmt.Sprintf(".identities[%d]", n)
		switch _, err := regexp.Compile(id.SubjectPattern); {
		case id.Issuer == "":
			return field, errors.New("has no issuer; give the URL of the OIDC provider")
		case (id.Subject == "") == (id.SubjectPattern == ""):
			return field, errors.New("must have either subject or subjectPattern")
		case err != nil:
			return field + ".subjectPattern", err
		}
	}
	return "", nil
}

// scope is the prefix in one spelling, which is empty for any image.
func (r Rule) scope() string {
	return strings.ToLower(strings.TrimSuffix(strings.TrimPrefix(r.Prefix, anyImage), "/"))
}

// Trust is a policy in force. Its files are read for each image, so that keys can be replaced under a running host.
type Trust struct{ policy Policy }

// New returns nil, which allows any image, if there are neither keys nor a policy. The keys in keysFile
// serve for the images that no rule covers. The policy must be valid.
func New(keysFile string, policy *Policy) (*Trust, error) {
	if keysFile == "" && policy == nil {
		return nil, nil
	}
	t := &Trust{policy: *cmp.Or(policy, &Policy{})}
	if keysFile != "" {
		if slices.ContainsFunc(t.policy.Rules, func(r Rule) bool { return r.Prefix == anyImage }) {
			return nil, errors.New(`--trusted-keys and the rule for "*" in imagePolicy both cover all other images; remove one`)
		}
		t.policy.Rules = append(slices.Clip(t.policy.Rules), Rule{Prefix: anyImage, Keys: []string{keysFile}})
	}
	for _, rule := range t.policy.Rules {
		if _, err := readSigners(rule, t.policy.TrustedRoot); err != nil {
			return nil, err
		}
	}
	return t, nil
}

// SignersOf returns those of whom one must have signed an image, or nil if it needs no signature.
func (t *Trust) SignersOf(image string) (*Signers, error) {
	if t == nil {
		return nil, nil
	}
	ref, err := oci.ParseReference(image)
	if err != nil {
		return nil, fmt.Errorf("an image %w", err)
	}
	repository := oci.RepositoryOf(ref)
	rules := slices.DeleteFunc(slices.Clone(t.policy.Rules), func(r Rule) bool { return r.Prefix != anyImage && !oci.Within(repository, r.Prefix) })
	if len(rules) == 0 {
		return nil, fmt.Errorf("%s is not allowed: no rule of the host's imagePolicy covers %s; add one, or use an image that one covers", image, repository)
	}
	rule := slices.MaxFunc(rules, func(a, b Rule) int { return len(a.scope()) - len(b.scope()) })
	if rule.AllowUnsigned {
		return nil, nil
	}
	return readSigners(rule, t.policy.TrustedRoot)
}
