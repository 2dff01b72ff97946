package main

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"
)

var units = map[byte]time.Duration{'s': time.Second, 'm': time.Minute, 'h': time.Hour, 'd': 24 * time.Hour}

var (
	errTTLSyntax = errors.New("write whole numbers with the units d, h, m and s, such as 90s, 2h, 7d or 1d12h")
	errTTLRange  = errors.New("it is longer than 292 years; remove the annotation to keep the object")
)

// parseTTL is strict, because a guess could delete an object early. Even a bare 0 is refused: it
// often means "never".
func parseTTL(text string) (time.Duration, error) {
	var total time.Duration
	for {
		digits := len(text) - len(strings.TrimLeft(text, "0123456789"))
		if digits == 0 || digits == len(text) || units[text[digits]] == 0 {
			return 0, errTTLSyntax
		}
		unit := units[text[digits]]
		n, err := strconv.ParseInt(text[:digits], 10, 64)
		if err != nil || n > int64((math.MaxInt64-total)/unit) {
			return 0, errTTLRange
		}
		total, text = total+time.Duration(n)*unit, text[digits+1:]
		if text == "" {
			return total, nil
		}
	}
}
