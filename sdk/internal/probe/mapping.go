package main

import (
	"context"
	"errors"
	"log/slog"
	"strings"

	"github.com/davit-run/davit/sdk"
)

// declareMapping adds a controller whose keys are words. A ConfigMap lists some, and each logs those that do.
func declareMapping() {
	words := func(c *configMap) []string {
		if c.Data["index"] == "panic" {
			panic("the index function cannot go on")
		}
		return strings.Fields(c.Data["words"])
	}
	sdk.ForKeys("words", func(ctx context.Context, key sdk.Key) (sdk.Result, error) {
		if key.Name == "spawn" {
			spawned := &configMap{Meta: sdk.Meta{Name: "spawned", Namespace: key.Namespace}, Data: map[string]string{"words": "spawn"}}
			if _, err := configMaps.Create(ctx, spawned); err != nil && !errors.Is(err, sdk.ErrAlreadyExists) {
				return sdk.Done, err
			}
		}
		found, err := configMaps.List(ctx, sdk.InNamespaces(key.Namespace), sdk.ByIndex("words", key.Name))
		line := key.Name + " is in:"
		for _, c := range found {
			line += " " + c.Name
		}
		slog.InfoContext(ctx, line+".")
		return sdk.Done, err
	}).Watches(configMaps, sdk.WakeMap(func(ctx context.Context, c *configMap) (keys []sdk.Key, err error) {
		switch c.Data["map"] {
		case "panic":
			panic("the map function cannot go on")
		case "write":
			return nil, configMaps.DeleteNamed(ctx, c.Namespace, c.Name)
		case "wait":
			_, err = configMaps.Get(ctx, c.Namespace, "go-ahead")
		}
		for word := range strings.FieldsSeq(c.Data["words"]) {
			keys = append(keys, sdk.Key{Namespace: c.Namespace, Name: word})
		}
		return keys, err
	}), sdk.IndexFunc("words", words))

	sdk.For(configMaps, func(context.Context, *configMap) (sdk.Result, error) { return sdk.Done, nil },
		sdk.LabelSelector("filtered"), sdk.Filter(func(old, now *configMap) bool { return now.Data["n"] > old.Data["n"] }))
}
