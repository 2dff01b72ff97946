package main

import (
	"context"
	"slices"
	"strings"
)

type deployment struct {
	Metadata struct {
		Namespace   string `json:"namespace"`
		UID         string `json:"uid"`
		Annotations struct {
			Seen string `json:"reloader.davit.dev/seen,omitempty"`
		} `json:"annotations"`
	} `json:"metadata"`
	Spec struct {
		Template struct {
			Metadata struct {
				Annotations struct {
					RestartedAt string `json:"reloader.davit.dev/restartedAt,omitempty"`
				} `json:"annotations"`
			} `json:"metadata"`
			Spec podSpec `json:"spec"`
		} `json:"template"`
	} `json:"spec"`
}

type podSpec struct {
	InitContainers []container `json:"initContainers"`
	Containers     []container `json:"containers"`
	Volumes        []struct {
		source
		Projected struct {
			Sources []source `json:"sources"`
		} `json:"projected"`
	} `json:"volumes"`
}

type container struct {
	Env []struct {
		ValueFrom struct {
			ConfigMap selector `json:"configMapKeyRef"`
			Secret    selector `json:"secretKeyRef"`
		} `json:"valueFrom"`
	} `json:"env"`
	EnvFrom []struct {
		ConfigMap selector `json:"configMapRef"`
		Secret    selector `json:"secretRef"`
	} `json:"envFrom"`
}

type source struct {
	ConfigMap selector `json:"configMap"`
	Secret    selector `json:"secret"`
}

type selector struct {
	Name       string `json:"name"`
	SecretName string `json:"secretName"` // in place of name, in a volume
	Optional   bool   `json:"optional"`
}

// reference names a ConfigMap or Secret beside a Deployment.
type reference struct{ kind, name string }

func (r reference) String() string { return r.kind + "/" + r.name }

func compareReferences(a, b reference) int { return strings.Compare(a.String(), b.String()) }

func (r reference) get(ctx context.Context, namespace string) (*content, error) {
	if r.kind == "Secret" {
		return secrets.Get(ctx, namespace, r.name)
	}
	return configMaps.Get(ctx, namespace, r.name)
}

// need says whether a Pod can start without a reference.
type need int

const (
	optional need = iota
	required
)

func (p podSpec) references() map[reference]need {
	found := map[reference]need{}
	add := func(s source) {
		for kind, s := range map[string]selector{"ConfigMap": s.ConfigMap, "Secret": s.Secret} {
			// A volume may have a name that no object can have, and that the host would refuse to get.
			ref := reference{kind, s.Name + s.SecretName}
			if !possibleName(ref.name) {
				continue
			}
			if !s.Optional || found[ref] == required {
				found[ref] = required
			} else {
				found[ref] = optional
			}
		}
	}
	for _, v := range p.Volumes {
		add(v.source)
		for _, s := range v.Projected.Sources {
			add(s)
		}
	}
	for _, c := range slices.Concat(p.InitContainers, p.Containers) {
		for _, e := range c.Env {
			add(source(e.ValueFrom))
		}
		for _, e := range c.EnvFrom {
			add(source(e))
		}
	}
	return found
}

func possibleName(name string) bool {
	const allowed = "abcdefghijklmnopqrstuvwxyz0123456789-."
	return name != "" && len(name) <= 253 && name[0] != '.' && strings.Trim(name, allowed) == ""
}
