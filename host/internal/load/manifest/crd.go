package manifest

import _ "embed"

// CRD is the CustomResourceDefinition of Plugin, as YAML.
//
//go:embed crd.yaml
var CRD string
