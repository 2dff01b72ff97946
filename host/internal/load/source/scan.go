package source

import (
	"fmt"
	"path/filepath"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/davit-run/davit/host/internal/load/document"
	"github.com/davit-run/davit/host/internal/load/manifest"
)

// scanner turns a folder into claims, and reads only the files that have changed.
type scanner struct {
	root      string
	selector  labels.Selector
	manifests fileCache[declarations]
	modules   fileCache[moduleFile]
}

// declarations is what one file says about plugins.
type declarations struct {
	claims []Claim
	// err says why the file cannot be parsed, and resembles whether it looks meant as a manifest.
	err       error
	resembles bool
}

// scan returns the folder's claims, and the folders in which a change could alter them. A claim in
// known outlives damage to its file: only removing the file, or declaring other plugins in it, ends it.
func (s *scanner) scan(known []Claim) (snapshot Snapshot, dirs map[string]bool) {
	dirs = map[string]bool{filepath.Clean(s.root): true}
	tree, err := document.Find(s.root)
	if err != nil {
		return Snapshot{known, fmt.Errorf("reading the plugin folder: %w", err)}, dirs
	}
	for _, dir := range tree.Dirs {
		dirs[filepath.Clean(dir)] = true
	}
	for _, file := range tree.Files {
		for _, claim := range s.claimsOf(file, known) {
			if path := claim.ModulePath(); path != "" {
				module := s.modules.get(path, digestModule)
				claim.Digest, dirs[filepath.Dir(path)] = module.digest, true
				if module.err != nil {
					claim.ModuleErr = fmt.Errorf("%s: spec.module.path: %w", file, module.err)
				}
			}
			snapshot.Claims = append(snapshot.Claims, claim)
		}
	}
	s.manifests.sweep()
	s.modules.sweep()
	return snapshot, dirs
}

func (s *scanner) claimsOf(file string, known []Claim) (claims []Claim) {
	declared := s.manifests.get(file, readDeclarations)
	isKnown := func(name string) bool {
		return slices.ContainsFunc(known, func(c Claim) bool { return c.File == file && c.Name == name })
	}
	damage := declared.err
	for _, claim := range declared.claims {
		switch {
		case claim.Name == "":
			damage = claim.Err
		case s.selector.Matches(labels.Set(claim.Labels)), claim.Err != nil && (claim.Labels == nil || isKnown(claim.Name)):
			claims = append(claims, claim)
		}
	}
	report := declared.resembles && damage != nil
	if damage == nil && len(declared.claims) == 0 {
		damage = fmt.Errorf("%s no longer holds a Plugin; finish writing it, or delete the file to remove the plugin", file)
	}
	for _, old := range known {
		if damage != nil && old.File == file && old.Name != "" && !slices.ContainsFunc(declared.claims, func(c Claim) bool { return c.Name == old.Name }) {
			claims, report = append(claims, Claim{Plugin: manifest.Plugin{Name: old.Name, File: file}, Err: damage}), false
		}
	}
	if report {
		claims = append(claims, Claim{Plugin: manifest.Plugin{File: file}, Err: damage})
	}
	return claims
}

func readDeclarations(file string) declarations {
	data, err := document.ReadFile(file, document.MaxSize)
	var docs []document.Document
	if err == nil {
		docs, err = document.Parse(file, data)
	}
	if err != nil {
		return declarations{err: err, resembles: data == nil || manifest.Resembles(file, data)}
	}
	declared := declarations{resembles: true}
	for _, doc := range docs {
		if !manifest.IsPlugin(doc) {
			continue
		}
		p, err := manifest.Decode(doc)
		if first := slices.IndexFunc(declared.claims, func(c Claim) bool { return c.Name == p.Name }); first >= 0 && p.Name != "" {
			p.Spec = manifest.Spec{}
			declared.claims[first] = Claim{Plugin: p, Err: doc.Errorf("metadata.name", "%s is declared twice in this file; rename or remove one", p.Name)}
		} else {
			declared.claims = append(declared.claims, Claim{Plugin: p, Err: err})
		}
	}
	return declared
}
