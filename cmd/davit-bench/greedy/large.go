//go:build large

package main

import (
	"encoding/xml"
	"html/template"
	"net/http"
)

// unused makes the module large, with real code.
var unused []any

func init() {
	unused = append(unused, http.Get, xml.Unmarshal, (*template.Template).Execute)
}
