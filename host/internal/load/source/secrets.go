package source

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"unicode/utf8"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/davit-run/davit/host/internal/load/manifest"
)

var secrets = schema.GroupVersionResource{Version: "v1", Resource: "secrets"}

// Config is spec.config with the keys of the configFrom Secrets set in it.
type Config struct {
	JSON json.RawMessage
	// Secrets lists the values that came from Secrets.
	Secrets []string
}

// secretState is what is known of one Secret. The zero value is "not read yet".
type secretState struct {
	data map[string]string
	err  error
}

// FollowConfig publishes a plugin's config once all its Secrets have been read, and whenever it
// changes, until ctx ends. Its errors never hold a value.
func FollowConfig(ctx context.Context, client dynamic.Interface, p manifest.Plugin, publish func(Config, error)) {
	var (
		mu        sync.Mutex
		states    = make([]secretState, len(p.Spec.ConfigFrom))
		followers sync.WaitGroup
	)
	for i, from := range p.Spec.ConfigFrom {
		ref := from.SecretRef
		update := func(current objects, err error) {
			mu.Lock()
			defer mu.Unlock()
			if err != nil && states[i].data != nil && !apierrors.IsForbidden(err) {
				return // an outage does not change the Secret
			}
			state := readConfigSecret(current[ref.Name], err)
			if state.err != nil {
				state.err = fmt.Errorf("%s: spec.configFrom[%d]: Secret %s/%s: %w", p.File, i, ref.Namespace, ref.Name, state.err)
			}
			if reflect.DeepEqual(state.data, states[i].data) && fmt.Sprint(state.err) == fmt.Sprint(states[i].err) {
				return
			}
			states[i] = state
			if !slices.ContainsFunc(states, func(s secretState) bool { return s.data == nil && s.err == nil }) {
				publish(mergeConfig(p.Spec.Config, states))
			}
		}
		followers.Go(func() {
			follow(ctx, client.Resource(secrets).Namespace(ref.Namespace), metav1.ListOptions{FieldSelector: "metadata.name=" + ref.Name}, update)
		})
	}
	followers.Wait()
}

func readConfigSecret(secret *unstructured.Unstructured, err error) secretState {
	switch {
	case apierrors.IsForbidden(err):
		return secretState{err: fmt.Errorf("%w; davit manifests prints the RBAC that the host needs for this plugin", err)}
	case err != nil:
		return secretState{err: err}
	case secret == nil:
		return secretState{err: errors.New("it does not exist; create it, and the plugin loads by itself")}
	}
	data := secretData(secret)
	for _, key := range slices.Sorted(maps.Keys(data)) {
		if !utf8.ValidString(data[key]) {
			return secretState{err: fmt.Errorf("the value of %s is not UTF-8 text; store binary data as base64 or hex", key)}
		}
	}
	return secretState{data: data}
}

func secretData(secret *unstructured.Unstructured) map[string]string {
	encoded, _ := secret.Object["data"].(map[string]any)
	data := map[string]string{}
	for key, value := range encoded {
		text, _ := value.(string)
		decoded, _ := base64.StdEncoding.DecodeString(text) // the API server encoded it
		data[key] = string(decoded)
	}
	return data
}

// mergeConfig lets a Secret's key replace one of the config, or of an earlier Secret.
func mergeConfig(base json.RawMessage, states []secretState) (config Config, err error) {
	merged := map[string]json.RawMessage{}
	if len(base) > 0 {
		if err := json.Unmarshal(base, &merged); err != nil {
			return Config{}, err
		}
	}
	for _, state := range states {
		if state.err != nil {
			return Config{}, state.err
		}
		for key, value := range state.data {
			merged[key], _ = json.Marshal(value) // a string cannot fail
			config.Secrets = append(config.Secrets, value)
		}
	}
	config.JSON, err = json.Marshal(merged)
	return config, err
}

// DockerConfigs returns the contents of pull secrets.
func DockerConfigs(ctx context.Context, client dynamic.Interface, refs []manifest.Ref) ([][]byte, error) {
	var configs [][]byte
	for _, ref := range refs {
		secret, err := client.Resource(secrets).Namespace(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
		if err != nil {
			return nil, fmt.Errorf("reading the pull secret %s/%s: %w", ref.Namespace, ref.Name, err)
		}
		config, ok := secretData(secret)[".dockerconfigjson"]
		if !ok {
			return nil, fmt.Errorf("the pull secret %s/%s has no key .dockerconfigjson; make it with kubectl create secret docker-registry", ref.Namespace, ref.Name)
		}
		configs = append(configs, []byte(config))
	}
	return configs, nil
}
