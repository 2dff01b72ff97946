apiVersion: davit.dev/v1alpha1
kind: Plugin
metadata:
  name: unstick
spec:
  module: {path: unstick.wasm}
  config:
    gracePeriod: 5m
  permissions:
    - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
    - {apiGroups: [""], resources: [namespaces/finalize], verbs: [update]}
    - {apiGroups: [""], resources: [pods], verbs: [list]} # to see that none remains before forcing
  # The spec.finalizers that it may remove, such as those of controllers that you have uninstalled.
  # With none it only explains. Listing kubernetes lets the annotation unstick.davit.dev/force work.
  finalizers: []
