package sdkctrl

import (
	"fmt"
	"os"
	"sync"

	"github.com/davit-run/davit/sdk/internal/rawjson"
)

// configured is the latest config. Like the environment it is global, which matters only to a natively linked plugin.
var configured struct {
	sync.Mutex
	text []byte
}

// scalar returns a string, number or boolean as text.
func scalar(value []byte) (string, bool) {
	switch {
	case rawjson.IsObject(value) || rawjson.IsList(value) || rawjson.IsNull(value):
		return "", false
	case value[0] == '"':
		return rawjson.String(value), true
	}
	return string(value), true
}

// configure puts the config's keys into the environment, in place of the last one's.
func configure(config []byte) error {
	configured.Lock()
	defer configured.Unlock()
	for c := rawjson.Members(configured.text); c.Next(); {
		_ = os.Unsetenv(string(c.Key())) // a name that it refuses was not set
	}
	configured.text = config
	for c := rawjson.Members(config); c.Next(); {
		if value, ok := scalar(c.Value); ok {
			if err := os.Setenv(string(c.Key()), value); err != nil {
				return fmt.Errorf("the config's key %.80q cannot be an environment variable: %w", c.Key(), err)
			}
		}
	}
	return nil
}

// FlagSet is the FlagSet of package flag or pflag.
type FlagSet[Flag any] interface {
	Lookup(name string) *Flag
	Set(name, value string) error
}

// ParseFlags sets each flag that is a key of the manifest's config. A list sets it once for each item.
func ParseFlags[Flag any](flags FlagSet[Flag]) error {
	configured.Lock()
	config := configured.text
	configured.Unlock()
	for c := rawjson.Members(config); c.Next(); {
		name, items := string(c.Key()), [][]byte{c.Value}
		if flags.Lookup(name) == nil || rawjson.IsNull(c.Value) {
			continue
		}
		if rawjson.IsList(c.Value) {
			items = rawjson.Split(c.Value)
		}
		for _, item := range items {
			value, ok := scalar(item)
			if !ok {
				return fmt.Errorf("config.%s is a flag, so it must be a string, a number, a boolean or a list of those", name)
			}
			if err := flags.Set(name, value); err != nil {
				return fmt.Errorf("config.%s: %w", name, err)
			}
		}
	}
	return nil
}
