apiVersion: davit.dev/v1alpha1
kind: Plugin
metadata:
  name: shop
spec:
  module: {path: bin/shop.wasm}
  # Each key is an environment variable of the operator, and sets its flag of that name.
  config: {}
  permissions:
    - {apiGroups: [""], resources: [configmaps], verbs: [create, delete, deletecollection, get, list, watch]}
    - {apiGroups: [""], resources: [namespaces, secrets], verbs: [get, list, watch]}
    - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
    - {apiGroups: [test.davit.dev], resources: [shops], verbs: [get, list, update, watch]}
    - {apiGroups: [test.davit.dev], resources: [shops/status], verbs: [update]}
  finalizers: [test.davit.dev/tills]
  webhooks:
    - {apiGroups: [test.davit.dev], resources: [shops], convert: true, mutate: true}
