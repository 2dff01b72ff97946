// Package check loads a plugin with no cluster, and tells what it would do.
package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/call/policy"
	"github.com/davit-run/davit/host/internal/load/bundle"
	"github.com/davit-run/davit/host/internal/load/manifest"
	"github.com/davit-run/davit/host/internal/load/oci"
	"github.com/davit-run/davit/host/internal/load/source"
	"github.com/davit-run/davit/host/internal/reconcile/runner"
	"github.com/davit-run/davit/host/internal/wasm/engine"
)

// Path checks every plugin in a folder or manifest file.
func Path(ctx context.Context, path, cacheDir string) ([]Report, error) {
	bundles, err := bundle.FromPath(path)
	if err != nil {
		return nil, err
	}
	eng, err := engine.New(engine.Options{CacheDir: cacheDir, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		return nil, err
	}
	defer eng.Close()
	var reports []Report
	var errs []error
	for _, b := range bundles {
		report, err := describe(ctx, eng, b)
		if err != nil {
			errs = append(errs, err)
			continue
		}
		reports = append(reports, report)
		for _, w := range report.Watches {
			if w.Problem != "" {
				errs = append(errs, fmt.Errorf("%s: spec.permissions: watch %s: %s", b.File, w.Name, w.Problem))
			}
		}
	}
	return reports, errors.Join(errs...)
}

// Compile reads and compiles a plugin's module.
func Compile(ctx context.Context, eng *engine.Engine, p manifest.Plugin) (wasm []byte, module *engine.Module, err error) {
	field, where := "path", p.ModulePath()
	if where != "" {
		wasm, _, err = source.ReadModule(where)
	} else {
		field, where = "image", p.Spec.Module.Image
		var image *oci.Image
		if image, err = oci.Resolve(ctx, where, oci.UserCredentials, nil); err == nil {
			wasm, err = image.Module(ctx, engine.MaxModuleSize)
		}
	}
	if err != nil {
		return nil, nil, fmt.Errorf("%s: spec.module.%s: %w", p.File, field, err)
	}
	limits := engine.Limits{Memory: p.Spec.Limits.MemoryBytes(), Timeout: p.Spec.Limits.CallTimeout(), Instances: 1}
	if module, err = eng.Compile(ctx, p.Name, wasm, limits); err != nil {
		return nil, nil, fmt.Errorf("%s: spec.module.%s: %s: %w", p.File, field, where, err)
	}
	return wasm, module, nil
}

func describe(ctx context.Context, eng *engine.Engine, b bundle.Bundle) (Report, error) {
	wasm, module, err := Compile(ctx, eng, b.Plugin)
	if err != nil {
		return Report{}, err
	}
	defer module.Close()
	report := Report{Name: b.Name, Source: b.File, Size: len(wasm), Digest: digest.FromBytes(wasm).String()}
	declared, err := runner.Describe(ctx, runner.Version{Name: b.Name, Digest: report.Digest, Spec: b.Spec, Config: b.Spec.Config, Guest: module})
	if err != nil {
		if len(b.Spec.ConfigFrom) > 0 {
			err = fmt.Errorf("%w (with no cluster, the config lacks the keys of spec.configFrom)", err)
		}
		return Report{}, fmt.Errorf("%s: %w", b.File, err)
	}
	report.Controllers = declared.Controllers
	rules := policy.New(b.Spec)
	for _, w := range declared.Watches {
		watch := Watch{Watch: w}
		if err := covered(rules, b, w); err != nil {
			watch.Problem = err.Error()
		}
		report.Watches = append(report.Watches, watch)
	}
	return report, nil
}

// covered returns nil if the permissions cover a watch under any name that its resource may have.
func covered(rules *policy.Policy, b bundle.Bundle, w abi.Watch) (first error) {
	kind := schema.FromAPIVersionAndKind(w.APIVersion, w.Kind)
	namespaces := w.Namespaces
	if len(namespaces) == 0 {
		namespaces = []string{""}
	}
	for _, resource := range plurals(b, kind) {
		var refusal error
		for _, namespace := range namespaces {
			for _, verb := range []string{"list", "watch"} {
				refusal = cmp.Or(refusal, rules.Allow(policy.Access{Verb: verb, Group: kind.Group, Resource: resource, Namespace: namespace, Name: w.ObjectName}))
			}
		}
		if refusal == nil {
			return nil
		}
		first = cmp.Or(first, refusal)
	}
	return first
}

// plurals takes a kind's resource from the plugin's CRDs, or else guesses, the likeliest first.
func plurals(b bundle.Bundle, kind schema.GroupVersionKind) []string {
	for _, crd := range b.CRDs {
		if spec := gjson.GetBytes(crd, "spec"); spec.Get("group").Str == kind.Group && spec.Get("names.kind").Str == kind.Kind {
			return []string{spec.Get("names.plural").Str}
		}
	}
	guess, _ := meta.UnsafeGuessKindToResource(kind)
	if builtIn := !strings.Contains(kind.Group, "."); builtIn {
		return []string{guess.Resource}
	}
	singular := strings.ToLower(kind.Kind)
	if slices.ContainsFunc([]string{"ay", "ey", "oy"}, func(end string) bool { return strings.HasSuffix(singular, end) }) {
		return []string{singular + "s"}
	}
	return []string{guess.Resource, singular + "es", singular}
}
