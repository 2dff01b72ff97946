apiVersion: davit.dev/v1alpha1
kind: Plugin
metadata:
  name: roster
spec:
  module: {path: roster.wasm}
  permissions:
    - {apiGroups: [""], resources: [configmaps], verbs: [list, watch, create, delete], namespaces: [default]}
