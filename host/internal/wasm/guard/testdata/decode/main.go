// Command decode is the guest of the guard's benchmark: it does what a reconciler mostly does.
package main

import (
	"encoding/json"
	"fmt"
	"slices"
)

type container struct {
	Name, Image string
	Args        []string
	Env         []struct{ Name, Value string }
}

type pod struct {
	Labels     map[string]string
	Containers []container
}

var document []byte

func init() {
	p := pod{Labels: map[string]string{}}
	for i := range 12 {
		c := container{Name: fmt.Sprint("container-", i), Image: "registry.example.com/team/app:1.2.3", Args: []string{"--port=8080", "--verbose"}}
		for j := range 4 {
			c.Env = append(c.Env, struct{ Name, Value string }{fmt.Sprint("SETTING_", j), "some value"})
		}
		p.Labels[fmt.Sprint("example.com/label-", i)], p.Containers = "value", append(p.Containers, c)
	}
	document, _ = json.Marshal(p)
}

//go:wasmexport json
func roundTrip() int32 {
	var p pod
	if json.Unmarshal(document, &p) != nil {
		return 0
	}
	out, _ := json.Marshal(p)
	return int32(len(out))
}

//go:wasmexport sort
func sortBytes() int32 {
	b := slices.Clone(document)
	slices.Sort(b)
	return int32(len(b))
}

func main() {}
