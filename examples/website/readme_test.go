//go:build !wasip1

package main

import (
	"os"
	"strings"
	"testing"
)

func TestTheReadmeShowsThisPlugin(t *testing.T) {
	source, err := os.ReadFile("main.go")
	if err != nil {
		t.Fatal(err)
	}
	readme, err := os.ReadFile("../../README.md")
	if err != nil {
		t.Fatal(err)
	}
	if _, code, _ := strings.Cut(string(source), "\n)\n\n"); code == "" || !strings.Contains(string(readme), code) {
		t.Error("copy main.go, from below its imports, into README.md")
	}
}
