apiVersion: davit.dev/v1alpha1
kind: Plugin
metadata:
  name: budget
spec:
  module: {path: budget.wasm}
  permissions:
    - {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch]}
    - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, list, watch, create, patch, delete]}
