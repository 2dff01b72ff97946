package engine

import (
	"errors"
	"fmt"

	"github.com/davit-run/davit/abi"
	"github.com/davit-run/davit/host/internal/wasm/guard"
)

const (
	wasiModule   = "wasi_snapshot_preview1"
	extismModule = "extism:host/env"

	exportSignature = "() -> (i32)"
	// kernelMemory is the size with which Extism's own memory starts.
	kernelMemory = 1 << 20
)

var importSignatures = map[string]string{
	abi.ImportCall:         "(i64) -> (i64)",
	abi.ImportDirectRead:   "(i64, i64) -> (i64)",
	abi.ImportDirectCall:   "(i64, i64) -> (i64)",
	abi.ImportDirectReturn: "(i64, i64) -> ()",
}

// route says how a module's messages travel, which its imports decide.
type route struct {
	// direct says that input and output go straight to and from the guest's memory.
	direct bool
	// kernel says that the guest can allocate Extism blocks, which must be reset before each call.
	kernel bool
}

// prepare returns the guarded form of a module, from the cache if it is there, after checking
// everything that can be checked before the slow work of compiling.
func prepare(c *cache, key string, wasm []byte, limits Limits) ([]byte, route, error) {
	face, err := guard.Inspect(wasm)
	if err != nil {
		return nil, route{}, err
	}
	if err := checkExports(face); err != nil {
		return nil, route{}, err
	}
	r, err := checkImports(face)
	if err != nil {
		return nil, r, err
	}
	if need := face.InitialMemory + kernelMemory; need > limits.Memory {
		return nil, r, fmt.Errorf("the module needs %s of memory to start, and its limit is %s; raise spec.limits.memory", size(need), size(limits.Memory))
	}
	guarded := c.guarded(key)
	if guarded == nil {
		guarded, err = guard.Rewrite(wasm)
	}
	return guarded, r, err
}

func checkExports(face guard.Interface) error {
	for _, name := range [...]string{abi.ExportInit, abi.ExportReconcile} {
		switch signature, ok := face.Exports[name]; {
		case !ok:
			return fmt.Errorf("the module does not export %s, so it is not a Davit plugin; import the SDK and build it with `davit build`, or export that function as the ABI describes", name)
		case signature != exportSignature:
			return fmt.Errorf("the module exports %s as %.80s; change it to %s", name, signature, exportSignature)
		}
	}
	_, command := face.Exports["_start"]
	_, reactor := face.Exports["_initialize"]
	_, constructors := face.Exports["__wasm_call_ctors"]
	if command && !reactor && !constructors {
		return errors.New("the module is a command, which exports _start, and a plugin is a library; build it with `davit build`, with -buildmode=c-shared, or as a WASI reactor")
	}
	return nil
}

func checkImports(face guard.Interface) (route, error) {
	var r route
	for _, imp := range face.Imports {
		want, known := importSignatures[imp.Name]
		switch {
		case imp.Module == wasiModule:
		case imp.Module == extismModule:
			r.kernel = true
		case imp.Module != abi.ImportModule || !known:
			return r, fmt.Errorf("the module imports %.80q from %.80q, which this host does not offer; %s", imp.Name, imp.Module, importFix(imp))
		case imp.Signature != want:
			return r, fmt.Errorf("the module imports %s as %.80s; change it to %s", imp.Name, imp.Signature, want)
		case imp.Name == abi.ImportCall:
			r.kernel = true
		case imp.Name == abi.ImportDirectRead:
			r.direct = true
		}
	}
	return r, nil
}

func importFix(imp guard.Import) string {
	switch {
	case imp.Module == "gojs":
		return "build it with GOOS=wasip1, not GOOS=js"
	case imp.Module == "env" && imp.Name == "abort":
		return "give AssemblyScript an abort function of the module's own with --use abort=..."
	case imp.Module == abi.ImportModule:
		return "remove the import, or upgrade the host"
	}
	return "use only WASI preview 1, Extism and Davit's own imports"
}

// size formats a number of bytes as a manifest would.
func size(n int64) string {
	switch {
	case n%(1<<20) == 0:
		return fmt.Sprintf("%dMi", n>>20)
	case n%(1<<10) == 0:
		return fmt.Sprintf("%dKi", n>>10)
	}
	return fmt.Sprintf("%d bytes", n)
}
