// Greedy is the plugin of the memory benchmark. For each ConfigMap with the label "greedy", it fills as
// many MiB as the key "fill" says, and holds them for a second.
package main

import (
	"bytes"
	"context"
	"runtime"
	"strconv"
	"time"

	"github.com/davit-run/davit/sdk"
)

type configMap struct {
	sdk.Meta `json:"metadata"`
	Data     struct {
		Fill string `json:"fill"`
	} `json:"data"`
}

func init() {
	sdk.For(sdk.Kind[configMap]("v1", "ConfigMap"), reconcile, sdk.LabelSelector("greedy"))
}

func main() {}

func reconcile(_ context.Context, c *configMap) (sdk.Result, error) {
	mebibytes, _ := strconv.Atoi(c.Data.Fill)
	var held [][]byte
	for range mebibytes {
		held = append(held, bytes.Repeat([]byte{1}, 1<<20))
	}
	if mebibytes > 0 {
		time.Sleep(time.Second)
	}
	runtime.KeepAlive(held)
	return sdk.Done, nil
}
