//go:build !wasip1

package main

import (
	"errors"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/labels"
)

func TestATTLIsReadExactlyOrRefused(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0s": 0, "90s": 90 * time.Second, "2w": 336 * time.Hour, "7d": 168 * time.Hour, "1d12h30m": 2190 * time.Minute, "106751d": 106751 * 24 * time.Hour,
	} {
		if got, err := parseTTL(text); got != want || err != nil {
			t.Errorf("%q: got %v, %v; want %v", text, got, err, want)
		}
	}
	for want, texts := range map[error][]string{
		errTTLSyntax: {"", "0", "d", "-1s", "+1s", "1.5h", "1 h", "1ms", "1M", "1h30", "1y", "never", "１s"},
		errTTLRange:  {"106752d", "106751d24h", "9223372036854775807s", "99999999999999999999d"},
	} {
		for _, text := range texts {
			if _, err := parseTTL(text); !errors.Is(err, want) {
				t.Errorf("%q: got %v, want %v", text, err, want)
			}
		}
	}
}

func TestSelectorsMatchWhatKubernetesMatches(t *testing.T) {
	for _, r := range []requirement{
		{"a", "In", []string{"1"}}, {"a", "In", []string{""}}, {"a", "In", []string{"1", "2"}}, {"a", "NotIn", []string{"1"}},
		{"a", "Exists", nil}, {"a", "DoesNotExist", nil}, {"x.io/a", "NotIn", []string{"", "2"}},
	} {
		s := selector{MatchLabels: map[string]string{"b": "1"}, MatchExpressions: []requirement{r}}
		text, err := s.format()
		parsed, parseErr := labels.Parse(text)
		if err != nil || parseErr != nil {
			t.Fatalf("%v: %v, %v", r, err, parseErr)
		}
		for _, set := range []labels.Set{{}, {"a": "1"}, {"b": "1"}, {"a": "", "b": "1"}, {"a": "1", "b": "1"}, {"a": "2", "x.io/a": "2", "b": "1"}} {
			if got := s.matches(set); got != parsed.Matches(set) {
				t.Errorf("%q on %v: got %v", text, set, got)
			}
		}
	}
}

func TestAMalformedSelectorMatchesNothing(t *testing.T) {
	for _, r := range []requirement{
		{"a", "NotIn", nil}, {"a", "DoesNotExist", []string{"1"}}, {"a", "Near", nil}, {"a,b", "DoesNotExist", nil},
		{"", "DoesNotExist", nil}, {"/a", "DoesNotExist", nil}, {"a", "NotIn", []string{"1),b in (2"}},
	} {
		s := selector{MatchExpressions: []requirement{r}}
		if _, err := s.format(); err == nil || s.matches(nil) {
			t.Errorf("%v was accepted", r)
		}
	}
}
