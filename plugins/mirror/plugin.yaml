apiVersion: davit.dev/v1alpha1
kind: Plugin
metadata:
  name: mirror
spec:
  module: {path: mirror.wasm}
  config:
    # Made with the first copy. Keep it: without it, existing copies count as somebody else's.
    keySecret: {namespace: kube-system, name: davit-mirror-key}
  permissions:
    - {apiGroups: [""], resources: [configmaps, secrets], verbs: [get, list, watch, create, patch, delete]}
    - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  finalizers: [mirror.davit.dev/copies]
