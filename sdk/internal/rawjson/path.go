package rawjson

import (
	"encoding/json"
	"fmt"
	"strings"
)

// ParsePath splits a path of the ABI, without [*], into its keys.
func ParsePath(path string) ([]string, error) {
	keys := make([]string, 0, 4)
	for rest := path; rest != ""; {
		if strings.HasPrefix(rest, `["`) {
			quoted, after := Cut([]byte(rest[1:]))
			if !json.Valid(quoted) || len(after) == 0 || after[0] != ']' {
				return nil, badPath(path)
			}
			keys, rest = append(keys, String(quoted)), rest[len(quoted)+2:]
			continue
		}
		var dotted bool
		rest, dotted = strings.CutPrefix(rest, ".")
		if dotted == (len(keys) == 0) {
			return nil, badPath(path)
		}
		n := plainPrefix(rest)
		if n == 0 {
			return nil, badPath(path)
		}
		keys, rest = append(keys, rest[:n]), rest[n:]
	}
	return keys, nil
}

func badPath(path string) error {
	return fmt.Errorf(`path %q is malformed: join keys with dots, and write a key with other characters `+
		`than letters, digits, '-', '_' and '/' as ["a.b"]`, path)
}

// FormatPath is the inverse of ParsePath.
func FormatPath(keys ...string) string {
	var path []byte
	for i, key := range keys {
		if key == "" || plainPrefix(key) < len(key) {
			path = append(AppendString(append(path, '['), key), ']')
			continue
		}
		if i > 0 {
			path = append(path, '.')
		}
		path = append(path, key...)
	}
	return string(path)
}

func plainPrefix(s string) int {
	for i := range len(s) {
		c := s[i]
		if (c|0x20 < 'a' || c|0x20 > 'z') && (c < '0' || c > '9') && c != '-' && c != '_' && c != '/' {
			return i
		}
	}
	return len(s)
}
