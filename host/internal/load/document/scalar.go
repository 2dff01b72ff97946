package document

import (
	"encoding/json"
	"math/big"
	"reflect"
	"regexp"
	"strconv"
	"time"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var (
	quantityType     = reflect.TypeFor[resource.Quantity]()
	durationType     = reflect.TypeFor[time.Duration]()
	metaDurationType = reflect.TypeFor[metav1.Duration]()

	jsonNumber = regexp.MustCompile(`^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?$`)
	// A quantity with a huge exponent takes minutes to parse.
	modestQuantity = regexp.MustCompile(`^[\d.]{1,20}([a-zA-Z]{0,2}|[eE]\d{1,2})$`)
)

func isObject(t reflect.Type) bool {
	return t.Kind() == reflect.Map || t.Kind() == reflect.Struct && t != quantityType && t != metaDurationType
}

// scalar returns a scalar as JSON for a value of type t, or what is wrong with it.
func scalar(node *yaml.Node, t reflect.Type) (data []byte, problem string) {
	quoted, _ := json.Marshal(node.Value) // a string cannot fail
	switch {
	case isNull(node):
		return []byte("null"), ""
	case t == rawType:
		if b, ok := boolean(node); ok {
			return strconv.AppendBool(nil, b), ""
		}
		if !isNumber(node) {
			return quoted, ""
		}
		data = number(node)
		if data == nil {
			return nil, "JSON has no such number; put it in quotes"
		}
		return data, ""
	case t == quantityType:
		if modestQuantity.MatchString(node.Value) {
			if _, err := resource.ParseQuantity(node.Value); err == nil {
				return quoted, ""
			}
		}
	case t == durationType, t == metaDurationType:
		if _, err := time.ParseDuration(node.Value); err == nil {
			return quoted, ""
		}
	case t.Kind() == reflect.String:
		if _, isBool := boolean(node); !isBool && !isNumber(node) {
			return quoted, ""
		}
		return nil, mismatch(node, t) + "; put it in quotes"
	case t.Kind() == reflect.Bool:
		if b, ok := boolean(node); ok {
			return strconv.AppendBool(nil, b), ""
		}
	case t.Kind() == reflect.Float64 && isNumber(node):
		if _, err := strconv.ParseFloat(string(number(node)), 64); err == nil {
			return number(node), ""
		}
	case t.Kind() == reflect.Int && isNumber(node):
		if f, err := strconv.ParseFloat(string(number(node)), 64); err == nil && f == float64(int32(f)) {
			return strconv.AppendInt(nil, int64(f), 10), ""
		}
	}
	return nil, mismatch(node, t)
}

// boolean reads a bare yes, no, on or off as kubectl does, so that a file means the same when applied.
func boolean(node *yaml.Node) (value, ok bool) {
	if node.Style != 0 && node.ShortTag() != "!!bool" {
		return false, false
	}
	switch node.Value {
	case "true", "True", "TRUE", "yes", "Yes", "YES", "on", "On", "ON", "y", "Y":
		return true, true
	case "false", "False", "FALSE", "no", "No", "NO", "off", "Off", "OFF", "n", "N":
		return false, true
	}
	return false, false
}

func isNumber(node *yaml.Node) bool {
	return node.ShortTag() == "!!int" || node.ShortTag() == "!!float"
}

// number returns a YAML number as JSON, or nil for infinity and NaN.
func number(node *yaml.Node) []byte {
	if jsonNumber.MatchString(node.Value) {
		return []byte(node.Value)
	}
	if i, ok := new(big.Int).SetString(node.Value, 0); ok {
		return i.Append(nil, 10)
	}
	var f float64
	if node.Decode(&f) != nil {
		return nil
	}
	data, _ := json.Marshal(f) // it fails with nil
	return data
}

// mismatch says what a field must be, and what it is.
func mismatch(node *yaml.Node, t reflect.Type) string {
	want := "text"
	switch {
	case t.Kind() == reflect.Float64:
		want = "a number"
	case t == quantityType:
		return "must be an amount such as 128Mi or 1Gi"
	case t == durationType, t == metaDurationType:
		return "must be a duration with a unit, such as 30s, 5m or 2h"
	case t.Kind() == reflect.Bool:
		return "must be true or false, without quotes"
	case t.Kind() == reflect.Int:
		return "must be a whole number below 2147483648, without quotes"
	case t.Kind() == reflect.Slice:
		want = "a list, as in [a, b]"
	case isObject(t):
		want = "an object, as in {key: value}"
	}
	got := "text"
	switch _, isBool := boolean(node); {
	case node.Kind == yaml.MappingNode:
		got = "an object"
	case node.Kind == yaml.SequenceNode:
		got = "a list"
	case isBool:
		got = "a boolean"
	case isNumber(node):
		got = "a number"
	}
	return "is " + got + " but must be " + want
}
