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
	"github.com/davit-run/davit/host/internal/load/module"
	"github.com/davit-run/davit/host/internal/load/oci"
	"github.com/davit-run/davit/host/internal/reconcile/runner"
	"github.com/davit-run/davit/host/internal/wasm/compiler"
	"github.com/davit-run/davit/host/internal/wasm/engine"
)

// Path checks every plugin in a folder or manifest file.
func Path(ctx context.Context, path, cacheDir string) ([]Report, error) {
	bundles, err := bundle.FromPath(path)
	if err != nil {
		return nil, err
	}
	var reports []Report
	var errs []error
	for _, b := range bundles {
		var report Report
		err := Compile(ctx, b.Plugin, cacheDir, func(wasm []byte, guest *engine.Module) (err error) {
			report, err = describe(ctx, b, wasm, guest)
			return err
		})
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

// Compile fetches and compiles a plugin's module, and closes it again once use has returned.
func Compile(ctx context.Context, p manifest.Plugin, cacheDir string, use func(wasm []byte, guest *engine.Module) error) error {
	m, err := module.Resolve(ctx, p, oci.UserCredentials, nil)
	if err != nil {
		return p.ModuleError(err)
	}
	wasm, err := m.Fetch(ctx)
	if err != nil {
		return p.ModuleError(err)
	}
	eng, err := engine.New(engine.Options{CacheDir: cacheDir, ChildCompiler: compiler.Available(), Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	defer eng.Close()
	guest, err := m.Compile(ctx, eng, p, wasm)
	if err != nil {
		return p.ModuleError(err)
	}
	defer guest.Close()
	return use(wasm, guest)
}

func describe(ctx context.Context, b bundle.Bundle, wasm []byte, guest *engine.Module) (Report, error) {
	report := Report{Name: b.Name, Source: b.File, Size: len(wasm), Digest: digest.FromBytes(wasm).String()}
	declared, err := runner.Describe(ctx, runner.Version{Name: b.Name, Digest: report.Digest, Spec: b.Spec, Config: b.Spec.Config, Guest: guest})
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
