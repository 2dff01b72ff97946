apiVersion: davit.dev/v1alpha1
kind: Plugin
metadata:
  name: reloader
spec:
  module: {path: reloader.wasm}
  config:
    # Made on first use. It keeps the digests on workloads from giving away what is in a Secret.
    keySecret: {namespace: kube-system, name: davit-reloader-key}
  permissions:
    - {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets], verbs: [get, list, watch, patch]}
    - {apiGroups: [""], resources: [configmaps, secrets], verbs: [get, list, watch]}
    # For the key alone. If you create that Secret yourself, remove this rule.
    - {apiGroups: [""], resources: [secrets], verbs: [create], namespaces: [kube-system]}
