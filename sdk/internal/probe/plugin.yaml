apiVersion: davit.dev/v1alpha1
kind: Plugin
metadata:
  name: probe
spec:
  module: {path: probe.wasm}
  permissions:
    - {apiGroups: [test.davit.dev], resources: [probes, probes/status], verbs: [get, list, watch, patch]}
    - {apiGroups: [apps], resources: [deployments, deployments/scale], verbs: [get, update, patch]}
    - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, patch, delete]}
  finalizers: [test.davit.dev/probe]
