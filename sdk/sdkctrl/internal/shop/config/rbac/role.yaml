apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: manager-role
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [create, delete, deletecollection, get, list, watch]}
  - {apiGroups: [""], resources: [namespaces, secrets], verbs: [get, list, watch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
  - {apiGroups: [test.davit.dev], resources: [shops], verbs: [get, list, update, watch]}
  - {apiGroups: [test.davit.dev], resources: [shops/status], verbs: [update]}
