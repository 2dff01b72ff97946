package rawjson

import (
	"encoding/json"
	"slices"
	"strconv"
	"unicode/utf8"
)

// maxFastDepth is where Append hands over to encoding/json, which detects cycles.
const maxFastDepth = 64

// Append appends the JSON of a value. It does without reflection for the types that literals are
// made of, and like encoding/json sorts keys, so that equal values give equal text.
func Append(dst []byte, value any) ([]byte, error) { return appendValue(dst, value, 0) }

func appendValue(dst []byte, value any, depth int) ([]byte, error) {
	switch v := value.(type) {
	case string:
		if utf8.ValidString(v) {
			return AppendString(dst, v), nil
		}
	case int:
		return strconv.AppendInt(dst, int64(v), 10), nil
	case int64:
		return strconv.AppendInt(dst, v, 10), nil
	case bool:
		return strconv.AppendBool(dst, v), nil
	case map[string]any:
		if v != nil && depth < maxFastDepth {
			return appendMap(dst, v, depth+1)
		}
	case []map[string]any:
		if v != nil && depth < maxFastDepth {
			return appendList(dst, v, depth+1)
		}
	case []any:
		if v != nil && depth < maxFastDepth {
			return appendList(dst, v, depth+1)
		}
	}
	text, err := json.Marshal(value)
	return append(dst, text...), err
}

func appendMap(dst []byte, m map[string]any, depth int) (_ []byte, err error) {
	keys := make([]string, 0, 8)
	for key := range m {
		keys = append(keys, key)
	}
	slices.Sort(keys)
	dst = append(dst, '{')
	for i, key := range keys {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst, err = appendValue(append(AppendString(dst, key), ':'), m[key], depth)
		if err != nil {
			return nil, err
		}
	}
	return append(dst, '}'), nil
}

func appendList[T any](dst []byte, items []T, depth int) (_ []byte, err error) {
	dst = append(dst, '[')
	for i, item := range items {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst, err = appendValue(dst, item, depth)
		if err != nil {
			return nil, err
		}
	}
	return append(dst, ']'), nil
}
