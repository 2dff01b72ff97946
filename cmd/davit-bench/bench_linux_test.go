package main

import (
	"encoding/json"
	"encoding/xml"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// The sizes are far too small for the figures to mean anything, so only counts are checked. The measures over
// Pods are left out, because they compile several modules and wait for leases.
func TestATinyBenchmarkOfWebsitesGivesItsResultsForBothSides(t *testing.T) {
	out := t.TempDir()
	var printed strings.Builder
	args := strings.Fields("-measures websites -runs 1 -websites 5 -edits 7")
	if err := run(t.Context(), append(args, "-out", out), &printed, t.Output()); err != nil {
		t.Fatal(err)
	}
	read := func(name string) []byte {
		data, err := os.ReadFile(filepath.Join(out, name))
		if err != nil {
			t.Fatal(err)
		}
		return data
	}
	var got report
	if err := json.Unmarshal(read("results.json"), &got); err != nil {
		t.Fatal(err)
	}
	var chart struct {
		Texts []string `xml:"text"`
	}
	if err := xml.Unmarshal(read("chart.svg"), &chart); err != nil {
		t.Fatal(err)
	}
	for _, want := range got.Settings.rows() {
		if !strings.HasPrefix(want.ID, "websites.") && !strings.HasPrefix(want.ID, "edit.") {
			continue
		}
		row := got.find(want.ID)
		if len(row.Sides[davit].Samples) != 1 {
			t.Errorf("%s: Davit has the samples %v, want one", want.ID, row.Sides[davit].Samples)
		}
		if want.Target == 0 {
			continue
		}
		if row.Ratio <= 0 {
			t.Errorf("%s has no ratio: %+v", want.ID, row)
		}
		if !strings.Contains(printed.String(), want.Title) || !strings.Contains(strings.Join(chart.Texts, "\n"), want.Title) {
			t.Errorf("%q is missing from the table or the chart", want.Title)
		}
	}
	if restart := got.find("restart.writes"); !restart.met() || restart.ID == "" {
		t.Errorf("after a restart: %+v", restart)
	}
	if writes := got.find("websites.writes").Sides; writes[davit].Median != 15 || writes[baseline].Median < 15 || writes[applying].Median < 15 {
		t.Errorf("5 Websites take 15 writes, and the API server counted %+v", writes)
	}
}
