package sdk_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/davit-run/davit/sdk"
)

type Bucket struct {
	sdk.Meta `json:"metadata"`
	Spec     struct {
		Region string `json:"region"`
	} `json:"spec"`
	Status sdk.Status `json:"status"`
}

var (
	buckets    = sdk.Kind[Bucket]("example.davit.dev/v1", "Bucket")
	configMaps = sdk.Kind[sdk.Object]("v1", "ConfigMap")
)

func reconcile(ctx context.Context, b *Bucket) (sdk.Result, error) {
	_, err := configMaps.ApplyOwned(ctx, b, b.Name, sdk.Map{"data": sdk.Map{"region": b.Spec.Region}})
	b.Status.SetCondition("Ready", err == nil, "Published", "")
	return sdk.Done, err
}

func ExampleFor() {
	// In an init function:
	sdk.For(buckets, reconcile, sdk.Changes("spec")).Owns(configMaps).Resync(time.Hour)
}

func ExampleController_Finalizer() {
	sdk.For(buckets, reconcile).Finalizer("example.davit.dev/bucket", func(ctx context.Context, b *Bucket) (sdk.Result, error) {
		response, err := sdk.Fetch(ctx, sdk.HTTPRequest{Method: "DELETE", URL: "https://storage.example.com/" + b.UID})
		if err == nil && response.Status >= 300 && response.Status != 404 {
			err = fmt.Errorf("delete the bucket: status %d", response.Status)
		}
		return sdk.Done, err
	})
}

func ExampleConfigure() {
	type config struct {
		Namespaces []string     `json:"namespaces"`
		Every      sdk.Duration `json:"every"`
	}
	sdk.Configure(config{Every: sdk.Duration{Duration: time.Hour}}, func(c config) error {
		if len(c.Namespaces) == 0 {
			return errors.New("config.namespaces must name at least one namespace")
		}
		sdk.For(buckets, reconcile, sdk.InNamespaces(c.Namespaces...)).Resync(c.Every.Duration)
		return nil
	})
}

func ExampleObject() {
	var o sdk.Object
	text := `{"metadata":{"labels":{"app.kubernetes.io/name":"web"}},"spec":{"id":9007199254740993,"ports":[{"port":80},{"port":443}]}}`
	if err := json.Unmarshal([]byte(text), &o); err != nil {
		panic(err)
	}
	fmt.Println(o.Int("spec.id"), o.String(`metadata.labels["app.kubernetes.io/name"]`), o.Has("status"))
	for _, port := range o.Items("spec.ports") {
		fmt.Println(port.Int("port"))
	}

	o.Remove("metadata")
	if err := o.Set("spec.ports", []sdk.Map{{"port": 8080}}); err != nil {
		panic(err)
	}
	edited, _ := json.Marshal(o)
	fmt.Println(string(edited))
	// Output:
	// 9007199254740993 web false
	// 80
	// 443
	// {"spec":{"id":9007199254740993,"ports":[{"port":8080}]}}
}

func ExamplePath() {
	fmt.Println(sdk.Path("metadata", "annotations", "example.davit.dev/owner"))
	// Output: metadata.annotations["example.davit.dev/owner"]
}

func ExampleStatus_SetCondition() {
	var status sdk.Status
	status.SetCondition("Ready", false, "Rollout", "0 of 2 replicas are available")
	status.SetCondition("Ready", true, "Rollout", "2 of 2 replicas are available")
	fmt.Println(len(status.Conditions), status.Conditions.IsTrue("Ready"), status.Conditions.Get("Ready").Message)
	// Output: 1 true 2 of 2 replicas are available
}

func ExampleIgnoreNotFound() {
	fmt.Println(sdk.IgnoreNotFound(fmt.Errorf("get the Secret: %w", sdk.ErrNotFound)))
	fmt.Println(sdk.IgnoreNotFound(sdk.ErrKindNotServed))
	// Output:
	// <nil>
	// the API server has no such kind or subresource
}
