package host

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"github.com/tidwall/gjson"

	"github.com/davit-run/davit/host/internal/load/document"
)

// LoadConfig layers, from weakest to strongest: DefaultConfig, a YAML or JSON file, DAVIT_* variables,
// and flags, which maps names such as "plugin-dir" to their text. If file is empty, it is $DAVIT_CONFIG
// or none.
func LoadConfig(file string, flags map[string]string) (Config, error) {
	l := &configLoader{config: DefaultConfig(), origins: map[string]func(string) error{}}
	l.config.AddFlags(&l.flags)
	err := cmp.Or(l.addFile(cmp.Or(file, os.Getenv("DAVIT_CONFIG"))), l.addVariables(), l.addFlags(flags))
	if err != nil {
		return Config{}, err
	}
	if bad := l.config.validate(); bad != nil {
		return Config{}, l.origins[flagName(bad.key)](bad.problem)
	}
	return l.config, nil
}

// configLoader sets every setting through its flag, whichever layer it comes from.
type configLoader struct {
	config Config
	flags  pflag.FlagSet
	// origins has, by flag name, a function that makes an error that points to where the setting was last set.
	origins map[string]func(problem string) error
}

var wordStart = regexp.MustCompile(`MiB|CA|[A-Z]`)

// flagName turns a key such as pluginDir into plugin-dir.
func flagName(key string) string { return strings.ToLower(wordStart.ReplaceAllString(key, "-$0")) }

func (l *configLoader) addFile(file string) error {
	if file == "" {
		return nil
	}
	data, err := document.ReadFile(file)
	if errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("the configuration file %s does not exist; correct --config or DAVIT_CONFIG", file)
	} else if err != nil {
		return err
	}
	docs, err := document.Parse(file, data)
	for _, doc := range docs {
		if doc.Text("kind") != "" {
			return doc.Errorf("kind", "this is a Kubernetes object, not the host's settings; manifests belong in --plugin-dir")
		}
		values, err := doc.JSONFor(reflect.TypeFor[Config]())
		if err != nil {
			return err
		}
		for key, value := range gjson.ParseBytes(values).Map() {
			if value.Type == gjson.Null {
				continue
			}
			if key == "imagePolicy" {
				if err := l.setImagePolicy(doc, value.Raw); err != nil {
					return err
				}
			} else if err := l.set(flagName(key), value.String(), func(problem string) error { return doc.Errorf(key, "%s", problem) }); err != nil {
				return err
			}
		}
	}
	return err
}

// injected matches the variables that Kubernetes sets for a Service named davit or davit-SOMETHING.
var injected = regexp.MustCompile(`^DAVIT_(\w+_)?(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT(_\d+_(TCP|UDP|SCTP)(_\w+)?)?)$`)

// addVariables refuses a name that looks like a misspelt setting. Other unknown ones are only noted, since
// they may belong to a script around the host.
func (l *configLoader) addVariables() error {
	known := map[string]string{}
	l.flags.VisitAll(func(f *pflag.Flag) { known["DAVIT_"+strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_"))] = f.Name })
	for _, variable := range os.Environ() {
		name, text, _ := strings.Cut(variable, "=")
		if !strings.HasPrefix(name, "DAVIT_") || name == "DAVIT_CONFIG" || injected.MatchString(name) {
			continue
		}
		if flag, ok := known[name]; ok {
			if err := l.set(flag, text, origin(name)); err != nil {
				return err
			}
		} else if nearest, ok := document.Nearest(name, slices.Sorted(maps.Keys(known))); ok {
			return fmt.Errorf("%s: unknown variable; did you mean %s?", document.Printable(name), nearest)
		} else {
			l.config.ignored = strings.TrimSpace(l.config.ignored + " " + name)
		}
	}
	return nil
}

func (l *configLoader) addFlags(flags map[string]string) error {
	var known []string
	l.flags.VisitAll(func(f *pflag.Flag) { known = append(known, f.Name) })
	for _, name := range slices.Sorted(maps.Keys(flags)) {
		if !slices.Contains(known, name) {
			return fmt.Errorf("--%s: unknown flag; %s", name, document.Suggest(name, known))
		}
		if err := l.set(name, flags[name], origin("--"+name)); err != nil {
			return err
		}
	}
	return nil
}

func origin(name string) func(string) error {
	return func(problem string) error { return fmt.Errorf("%s: %s", name, problem) }
}

// spellings says how to write a value, by the type of its flag.
var spellings = map[string]string{"bool": "true or false", "int": "a whole number", "duration": "a duration with a unit, such as 30s, 5m or 2h"}

// set takes blank text as "not set", except for a setting that is text.
func (l *configLoader) set(name, text string, origin func(string) error) error {
	l.origins[name] = origin
	value := l.flags.Lookup(name).Value
	if value.Type() != "string" {
		text = strings.TrimSpace(text)
		if text == "" {
			return nil
		}
	}
	if err := value.Set(text); err != nil {
		return origin("must be " + cmp.Or(spellings[value.Type()], "a valid "+value.Type()))
	}
	return nil
}
