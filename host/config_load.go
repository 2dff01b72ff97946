package host

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/knadh/koanf/v2"

	"github.com/davit-run/davit/host/internal/load/document"
)

// LoadConfig layers, from weakest to strongest: DefaultConfig, a YAML or JSON file, DAVIT_* variables,
// and flags, which maps names such as "plugin-dir" to their text. If file is empty, it is $DAVIT_CONFIG
// or none.
func LoadConfig(file string, flags map[string]string) (Config, error) {
	l := layers{koanf: koanf.New("."), blame: map[string]func(string) error{}}
	if file == "" {
		file = os.Getenv("DAVIT_CONFIG")
	}
	if err := l.addFile(file); err != nil {
		return Config{}, err
	}
	ignored, err := l.addVariables(os.Environ())
	if err != nil {
		return Config{}, err
	}
	if err := l.addFlags(flags); err != nil {
		return Config{}, err
	}
	c := DefaultConfig()
	c.ignored = strings.Join(ignored, " ")
	if err := l.koanf.UnmarshalWithConf("", &c, koanf.UnmarshalConf{Tag: "json"}); err != nil {
		return Config{}, fmt.Errorf("reading the configuration: %w", err)
	}
	if bad := c.validate(); bad != nil {
		return Config{}, l.blame[bad.key](bad.problem)
	}
	return c, nil
}

// layers remembers where each key was last set, so that an error can point there.
type layers struct {
	koanf *koanf.Koanf
	blame map[string]func(problem string) error
}

func (l layers) addFile(file string) error {
	if file == "" {
		return nil
	}
	docs, err := document.Read(file)
	if errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("the configuration file %s does not exist; correct --config or DAVIT_CONFIG", file)
	} else if err != nil {
		return err
	}
	for _, doc := range docs {
		if kind := doc.Text("kind"); kind != "" {
			return doc.Errorf("kind", "this is a Kubernetes object, not the host's settings; manifests belong in --plugin-dir")
		}
		values, err := document.Object[Config](doc)
		if err != nil {
			return err
		}
		for key, value := range values {
			if value == nil {
				continue
			}
			l.blame[key] = func(problem string) error { return doc.Errorf(key, "%s", problem) }
			if err := l.koanf.Set(key, value); err != nil {
				return err
			}
		}
	}
	return nil
}

// injected matches the variables that Kubernetes sets for a Service named davit or davit-SOMETHING.
var injected = regexp.MustCompile(`^DAVIT_(\w+_)?(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT(_\d+_(TCP|UDP|SCTP)(_\w+)?)?)$`)

// addVariables refuses a name that looks like a slip of the hand, and returns other unknown ones:
// they may belong to a script around the host.
func (l layers) addVariables(environ []string) (ignored []string, err error) {
	known := settings(func(words string) string { return "DAVIT_" + strings.ToUpper(strings.ReplaceAll(words, "-", "_")) })
	for _, variable := range environ {
		name, text, _ := strings.Cut(variable, "=")
		if !strings.HasPrefix(name, "DAVIT_") || name == "DAVIT_CONFIG" || injected.MatchString(name) {
			continue
		}
		if field, ok := known[name]; ok {
			if err := l.addText(field, name, text); err != nil {
				return nil, err
			}
		} else if nearest, ok := document.Nearest(name, slices.Sorted(maps.Keys(known))); ok {
			return nil, fmt.Errorf("%s: unknown variable; did you mean %s?", document.Printable(name), nearest)
		} else {
			ignored = append(ignored, name)
		}
	}
	return ignored, nil
}

func (l layers) addFlags(flags map[string]string) error {
	known := settings(func(words string) string { return words })
	for _, name := range slices.Sorted(maps.Keys(flags)) {
		field, ok := known[name]
		if !ok {
			return fmt.Errorf("--%s: unknown flag; %s", name, document.Suggest(name, slices.Sorted(maps.Keys(known))))
		}
		if err := l.addText(field, "--"+name, flags[name]); err != nil {
			return err
		}
	}
	return nil
}

// addText leaves the conversion to koanf, once it knows that it will succeed.
func (l layers) addText(field reflect.StructField, origin, text string) error {
	key := field.Tag.Get("json")
	l.blame[key] = func(problem string) error { return fmt.Errorf("%s: %s", origin, problem) }
	if field.Type.Kind() != reflect.String {
		if text = strings.TrimSpace(text); text == "" {
			return nil
		}
	}
	var err error
	var want string
	switch field.Type {
	case reflect.TypeFor[bool]():
		_, err = strconv.ParseBool(text)
		want = "true or false"
	case reflect.TypeFor[int]():
		_, err = strconv.ParseInt(text, 0, 32)
		want = "a whole number"
	case reflect.TypeFor[time.Duration]():
		_, err = time.ParseDuration(text)
		want = "a duration with a unit, such as 30s, 5m or 2h"
	}
	if err != nil {
		return l.blame[key]("must be " + want)
	}
	return l.koanf.Set(key, text)
}

var word = regexp.MustCompile(`MiB|[A-Z]`)

// settings returns the fields of Config by a spelling of their words, which for pluginDir are "plugin-dir".
func settings(spell func(words string) string) map[string]reflect.StructField {
	fields := map[string]reflect.StructField{}
	for field := range reflect.TypeFor[Config]().Fields() {
		if key := field.Tag.Get("json"); key != "" {
			fields[spell(strings.ToLower(word.ReplaceAllString(key, "-$0")))] = field
		}
	}
	return fields
}
