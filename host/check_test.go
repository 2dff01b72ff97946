package host_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/davit-run/davit/host"
	"github.com/davit-run/davit/host/internal/testing/hosttest"
)

func TestCheckReportsWatchesAndThoseThatPermissionsDoNotCover(t *testing.T) {
	t.Parallel()
	e := env{&hosttest.Env{T: t, NS: "web"}, t.TempDir()}
	g := e.guest("1")
	g.watch = `{"name":"people","controller":"main","apiVersion":"test.example.com/v1","kind":"Person"}`
	crd, err := os.ReadFile("testdata/record.yaml")
	e.must(err)
	e.write("app/crds/person.yaml", strings.NewReplacer("Record", "Person", "records", "people").Replace(string(crd)))
	e.install("app", g)
	e.write("unbuilt/plugin.yaml", e.manifest("unbuilt", "path: m.wasm"))

	reports, err := host.Check(t.Context(), e.dir)
	e.contains(fmt.Sprint(err), "app/plugin.yaml: spec.permissions: watch people", "resources: [people]", "make it with davit build")
	if len(reports) != 1 || reports[0].Size != len(g.wasm()) || reports[0].Watches[0].Problem != "" {
		t.Fatalf("got %+v", reports)
	}
	e.contains(strings.Join(strings.Fields(reports[0].String()), " "), "main never all", "maps main v1 ConfigMap web self yes", "Person all self NO")

	e.install("app", g, "  - {apiGroups: [test.example.com], resources: [people], verbs: [list, watch]}")
	if _, err := host.Check(t.Context(), e.dir+"/app"); err != nil {
		t.Errorf("with the rule added: %v", err)
	}
}
