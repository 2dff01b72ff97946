//go:build !wasip1

package sdk

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestEveryWatchOptionReachesTheHost(t *testing.T) {
	pods := Kind[Object]("v1", "Pod")
	response, _ := load(t, "", func() {
		For(things, nothing, InNamespaces("a", "b"), LabelSelector("x=1"), LabelSelector("y"), FieldSelector("f=2"), Changes("spec"), Index("i", "spec.size"), Echoes()).
			Resync(time.Minute).
			Owns(pods, MetadataOnly(), Optional()).
			Watches(pods, WakeAnyOwner(things)).
			Watches(pods, WakeLabel(things, "l").In("n")).
			Watches(pods, WakeAnnotation(things, "a"), ObjectName("p")).
			Watches(pods, WakeKey(Key{Name: "all"})).
			Watches(pods, WakeReaders()).
			Watches(pods, WakeNone())
	})
	const pod = `"controller":"thing","apiVersion":"v1","kind":"Pod"`
	wantJSON(t, response, `{"abi":1,"controllers":[{"name":"thing","resyncMillis":60000,
		"fields":["metadata","spec.size","spec.free","status.echo","status.observedGeneration","status.conditions"]}],"watches":[
		{"name":"thing","controller":"thing","apiVersion":"t/v1","kind":"Thing","namespaces":["a","b"],"labelSelector":"x=1,y","fieldSelector":"f=2",
			"wake":{"mode":"self"},"changes":["spec"],"indexes":{"i":"spec.size"},"echoes":true},
		{"name":"pod",`+pod+`,"wake":{"mode":"owner","apiVersion":"t/v1","kind":"Thing"},"metadataOnly":true,"optional":true},
		{"name":"pod-2",`+pod+`,"wake":{"mode":"owner","apiVersion":"t/v1","kind":"Thing","anyOwner":true}},
		{"name":"pod-3",`+pod+`,"wake":{"mode":"label","apiVersion":"t/v1","kind":"Thing","from":"l","namespace":"n"}},
		{"name":"pod-4",`+pod+`,"objectName":"p","wake":{"mode":"annotation","apiVersion":"t/v1","kind":"Thing","from":"a"}},
		{"name":"pod-5",`+pod+`,"wake":{"mode":"key","key":{"name":"all"}}},
		{"name":"pod-6",`+pod+`,"wake":{"mode":"readers"}},
		{"name":"pod-7",`+pod+`,"wake":{"mode":"none"}}]}`)
}

func TestFieldsComeFromTheType(t *testing.T) {
	type tree struct {
		Kind string `json:"kind"`
		Next *tree  `json:"next"`
		Odd  struct {
			At time.Time `json:"a.b"`
		} `json:"odd"`
		Skipped int `json:"-"`
	}
	response, _ := load(t, "", func() {
		ForAny("tree", nothing[tree])
		ForAny("object", nothing[Object])
		ForAny("empty", nothing[struct{}])
		ForAny("chosen", nothing[thing], Fields("spec")).Finalizer("f", nothing)
		For(things, nothing, MetadataOnly())
		For(Kind[Object]("v1", "Pod"), nothing, MetadataOnly())
	})
	want := [][]string{{"next", `odd["a.b"]`}, nil, {"metadata.name"}, {"spec", "metadata.finalizers"}, {"metadata"}, {"metadata"}}
	for i := range want {
		if c := response.Controllers[i]; !slices.Equal(c.Fields, want[i]) {
			t.Errorf("%s: got %q, want %q", c.Name, c.Fields, want[i])
		}
	}
}

func TestFieldChangesNarrowsOnlyAControllersOwnWatch(t *testing.T) {
	response, _ := load(t, "", func() {
		For(things, nothing, FieldChanges(), Fields("metadata", "metadata.resourceVersion", "spec.size"), Changes("spec.other")).Owns(things)
	})
	const want = "metadata.generation metadata.labels metadata.annotations metadata.finalizers metadata.ownerReferences spec.size spec.other"
	if got := strings.Join(response.Watches[0].Changes, " "); got != want || response.Watches[1].Changes != nil {
		t.Errorf("got %+v", response.Watches)
	}
}

func TestMistakesInDeclarationsKeepThePluginFromLoading(t *testing.T) {
	type untagged struct{ Meta }
	type lazy struct{ Spec struct{} }
	for want, declare := range map[string]func(){
		"declares no controller":                    func() {},
		"sdk.Force is not an option of For":         func() { For(things, nothing, Force()) },
		"sdk.Fields is not an option of Owns":       func() { For(things, nothing).Owns(things, Fields("a")) },
		"two controllers have this name":            func() { For(things, nothing); For(things, nothing) },
		"only a controller from sdk.For":            func() { ForAny("a", nothing[thing]).Owns(things) },
		"field Spec has no JSON name":               func() { ForAny("a", nothing[lazy]) },
		"embed it with the tag `json:\"metadata\"`": func() { ForAny("a", nothing[untagged]) },
		"FieldChanges needs a struct":               func() { ForAny("a", nothing[Object], FieldChanges()) },
		"reconcile function is nil":                 func() { For(things, nil) },
	} {
		if response, _ := load(t, "", declare); !strings.Contains(response.Error, want) {
			t.Errorf("got the error %q, want %q", response.Error, want)
		}
	}
}

type settings struct {
	Every  Duration `json:"every"`
	Limit  int8     `json:"limit"`
	Routes []struct {
		Host string `json:"host"`
	} `json:"routes"`
	Namespaces []string `json:"namespaces"`
}

func TestConfigDecidesTheWatchesOfEachVersion(t *testing.T) {
	first, _ := load(t, `{"namespaces":["b"]}`, func() {
		c := For(things, nothing)
		Configure(settings{Every: Duration{time.Minute}, Namespaces: []string{"a", "z"}}, func(s settings) error {
			c.Resync(s.Every.Duration).Watches(things, WakeNone(), InNamespaces(s.Namespaces...))
			return nil
		})
	})
	second, _ := loadAgain(t, `{"every":"2s"}`)
	wantJSON(t, []any{first.Controllers[0].ResyncMillis, first.Watches[1].Namespaces}, `[60000,["b"]]`)
	wantJSON(t, []any{second.Controllers[0].ResyncMillis, second.Watches[1].Namespaces, len(second.Watches)}, `[2000,["a","z"],2]`)
}

func TestBadConfigIsNamedWithoutItsValue(t *testing.T) {
	for config, want := range map[string]string{
		`{"Every":"1s"}`:              `config has the unknown key "Every"; its keys are: every, limit, routes, namespaces`,
		`{"routes":[{},{"port":80}]}`: `config.routes[1] has the unknown key "port"; its keys are: host`,
		`{"every":"hunter2"}`:         `config.every must be a duration such as "90s" or "5m"`,
		`{"limit":300}`:               `config.limit must be a whole number that fits int8`,
		`{"routes":[{"host":1}]}`:     `config.routes.host must be a string`,
		`[]`:                          `config must be an object`,
		`{}`:                          `refused by setup`,
	} {
		response, _ := load(t, config, func() { Configure(settings{}, func(settings) error { return errors.New("refused by setup") }) })
		if response.Error != want {
			t.Errorf("%s: got %q, want %q", config, response.Error, want)
		}
	}
}

func TestACallOutsideItsReconcileFails(t *testing.T) {
	var kept context.Context
	_, reconcile := load(t, "", func() {
		ForKeys("thing", func(ctx context.Context, _ Key) (Result, error) { kept = ctx; return Done, nil })
	})
	run(t, reconcile, `{}`)
	for _, ctx := range []context.Context{kept, t.Context()} {
		if _, err := things.Get(ctx, "n", "a"); !errors.Is(err, errNoSession) {
			t.Errorf("got %v", err)
		}
	}
}
