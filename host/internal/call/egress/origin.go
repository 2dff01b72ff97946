package egress

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
)

// Origin returns the canonical scheme://host:port of a URL. Its errors quote no user name, password,
// path or query, since any of them may be a secret.
func Origin(raw string) (string, error) {
	u, err := parse(raw)
	if err != nil {
		return "", err
	}
	return originOf(u)
}

func parse(raw string) (*url.URL, error) {
	u, err := url.Parse(raw)
	if err != nil {
		return nil, errors.New("the URL is malformed: write it like https://api.example.com, with special characters percent-encoded")
	}
	return u, nil
}

func originOf(u *url.URL) (string, error) {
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

// allowedOrigin reads an entry of http.allow. It refuses a path, which would look like a limit and be none.
func allowedOrigin(entry string) (string, error) {
	u, err := parse(entry)
	if err != nil {
		return "", err
	}
	origin, err := originOf(u)
	if err != nil {
		return "", err
	}
	if u.User != nil || u.Path != "" && u.Path != "/" || u.RawQuery != "" || u.Fragment != "" {
		return "", fmt.Errorf("an origin has no user, path or query: write %q", origin)
	}
	return origin, nil
}
