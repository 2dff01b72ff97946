package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// selector is a Kubernetes label selector. The empty one matches everything.
type selector struct {
	MatchLabels      map[string]string `json:"matchLabels,omitempty"`
	MatchExpressions []requirement     `json:"matchExpressions,omitempty"`
}

type requirement struct {
	Key string `json:"key"`
	// +kubebuilder:validation:Enum=In;NotIn;Exists;DoesNotExist
	Operator string   `json:"operator"`
	Values   []string `json:"values,omitempty"`
}

func (s selector) requirements() []requirement {
	all := slices.Clone(s.MatchExpressions)
	for _, key := range slices.Sorted(maps.Keys(s.MatchLabels)) {
		all = append(all, requirement{key, "In", []string{s.MatchLabels[key]}})
	}
	return all
}

// format returns the selector in the API server's syntax.
func (s selector) format() (string, error) {
	var terms []string
	for _, r := range s.requirements() {
		term, err := r.format()
		if err != nil {
			return "", err
		}
		terms = append(terms, term)
	}
	return strings.Join(terms, ","), nil
}

func (r requirement) format() (string, error) {
	prefix, name, prefixed := strings.Cut(r.Key, "/")
	if !prefixed {
		prefix, name = "", r.Key
	}
	if !isLabelText(name, 63) || prefixed && (!isLabelText(prefix, 253) || prefix != strings.ToLower(prefix) || strings.Contains(prefix, "_")) {
		return "", fmt.Errorf("%q is not a label key", r.Key)
	}
	for _, value := range r.Values {
		if value != "" && !isLabelText(value, 63) {
			return "", fmt.Errorf("%q, for the key %s, is not a label value", value, r.Key)
		}
	}
	switch hasValues := len(r.Values) > 0; {
	case r.Operator == "In" && len(r.Values) == 1:
		return r.Key + "=" + r.Values[0], nil
	case hasValues && (r.Operator == "In" || r.Operator == "NotIn"):
		return fmt.Sprintf("%s %s (%s)", r.Key, strings.ToLower(r.Operator), strings.Join(r.Values, ",")), nil
	case !hasValues && r.Operator == "Exists":
		return r.Key, nil
	case !hasValues && r.Operator == "DoesNotExist":
		return "!" + r.Key, nil
	}
	return "", fmt.Errorf("the key %s needs the operator In or NotIn with values, or Exists or DoesNotExist with none", r.Key)
}

func isLabelText(s string, maxLength int) bool {
	const alphanumeric = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	return s != "" && len(s) <= maxLength && strings.Trim(s, "-_.") == s && strings.Trim(s, alphanumeric+"-_.") == ""
}

// matches is false for a selector that is not valid.
func (s selector) matches(labels map[string]string) bool {
	for _, r := range s.requirements() {
		value, found := labels[r.Key]
		if len(r.Values) > 0 {
			found = found && slices.Contains(r.Values, value)
		}
		if _, err := r.format(); err != nil || found != (r.Operator == "In" || r.Operator == "Exists") {
			return false
		}
	}
	return true
}
