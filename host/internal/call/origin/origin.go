// Package origin gives the origin of a URL one form, and matches it against those of a manifest.
package origin

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
)

// ParseURL is url.Parse. The errors of this package quote no user name, password, path or query, since any
// of them may be a secret.
func ParseURL(raw string) (*url.URL, error) {
	u, err := url.Parse(raw)
	if err != nil {
		return nil, errors.New("the URL is malformed: write it like https://api.example.com, with special characters percent-encoded")
	}
	return u, nil
}

// Of returns the canonical scheme://host:port of a URL.
func Of(u *url.URL) (string, error) {
	var port uint64
	switch u.Scheme {
	case "http":
		port = 80
	case "https":
		port = 443
	default:
		return "", errors.New("the URL must start with https:// or http://")
	}
	if text := u.Port(); text != "" {
		var err error
		if port, err = strconv.ParseUint(text, 10, 16); err != nil || port == 0 {
			return "", errors.New("the URL's port must be from 1 to 65535")
		}
	}
	host := u.Hostname()
	if addr, err := netip.ParseAddr(host); err == nil {
		host = addr.String()
	} else if host == "" || len(host) > 254 || strings.ContainsFunc(host, outsideHostName) {
		return "", errors.New("the URL needs an IP address or a host name of ASCII letters, digits, '-', '_' and '.', with no wildcard")
	} else {
		host = strings.ToLower(host)
	}
	return u.Scheme + "://" + net.JoinHostPort(host, strconv.FormatUint(port, 10)), nil
}

func outsideHostName(r rune) bool {
	letter := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z'
	return !letter && (r < '0' || r > '9') && r != '-' && r != '_' && r != '.'
}

// Pattern is an origin in a manifest. Its host may start with "*.", which stands for one or more labels.
type Pattern string

// ParsePattern refuses a path, which would look like a limit and be none.
func ParsePattern(entry string) (Pattern, error) {
	u, err := ParseURL(entry)
	if err != nil {
		return "", err
	}
	var wild bool
	u.Host, wild = strings.CutPrefix(u.Host, "*.")
	canonical, err := Of(u)
	if err != nil {
		return "", err
	}
	if wild {
		// Hosts that end in a number are addresses.
		domain := strings.TrimSuffix(u.Hostname(), ".")
		last := strings.ToLower(domain[strings.LastIndex(domain, ".")+1:])
		if last == "" || last[0] < 'a' || strings.Contains(domain, ":") {
			return "", errors.New("a wildcard must be followed by a domain, as in https://*.example.com")
		}
		canonical = strings.Replace(canonical, "://", "://*.", 1)
	}
	if u.User != nil || u.Path != "" && u.Path != "/" || u.RawQuery != "" || u.Fragment != "" {
		return "", fmt.Errorf("an origin has no user, path or query: write %q", canonical)
	}
	return Pattern(canonical), nil
}

// Matches reports whether the pattern covers a canonical origin, or all of another pattern.
func (p Pattern) Matches(origin string) bool {
	scheme, domain, wild := strings.Cut(string(p), "*")
	if !wild {
		return string(p) == origin
	}
	return strings.HasPrefix(origin, scheme) && strings.HasSuffix(origin, domain) && len(origin) > len(scheme)+len(domain)
}

// Patterns is a list of patterns.
type Patterns []Pattern

// ParseValid parses the entries of a manifest that has been validated.
func ParseValid(entries []string) (list Patterns) {
	for _, entry := range entries {
		if p, err := ParsePattern(entry); err == nil {
			list = append(list, p)
		}
	}
	return list
}

// Find returns the narrowest pattern that matches an origin, or "" if none does.
func (list Patterns) Find(origin string) (best Pattern) {
	for _, p := range list {
		if p.Matches(origin) && (best == "" || best.Matches(string(p))) {
			best = p
		}
	}
	return best
}
