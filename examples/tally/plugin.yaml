apiVersion: davit.dev/v1alpha1
kind: Plugin
metadata:
  name: tally
spec:
  module: {path: tally.wasm}
  permissions:
    - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, patch]}
    # What it may count.
    - {apiGroups: [""], resources: [pods, services], verbs: [list, watch]}
    - {apiGroups: [example.davit.dev], resources: ["*"], verbs: [list, watch]}
