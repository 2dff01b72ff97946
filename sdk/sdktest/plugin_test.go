package sdktest

import (
	"bytes"
	"strings"
	"testing"
)

// The harness itself is exercised by the tests of the shipped plugins and of sdk/internal/probe.

func TestYAMLInAGoLiteralKeepsItsNestingAndDigits(t *testing.T) {
	docs, err := documents([]byte("\n\t\ta:\n\t\t  b: 9223372036854775807\n\t\t---\n\t\t# nothing\n\t\t---\r\n\t\t{c: d}\r\n"))
	if got, want := string(bytes.Join(docs, nil)), `{"a":{"b":9223372036854775807}}{"c":"d"}`; err != nil || got != want {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
	if _, err := documents([]byte("a: 1\na: 2")); err == nil {
		t.Error("a repeated key was accepted")
	}
}

func TestAFolderWithoutAManifestSaysWhatToDo(t *testing.T) {
	if _, err := readManifest(t.TempDir()); err == nil || !strings.Contains(err.Error(), "sdktest.Dir") {
		t.Errorf("got %v", err)
	}
}
