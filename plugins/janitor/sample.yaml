apiVersion: janitor.davit.dev/v1alpha1
kind: CleanupPolicy
metadata:
  name: scratch
spec:
  resources:
    - {apiVersion: v1, kind: ConfigMap}
    - {apiVersion: batch/v1, kind: Job}
  namespaces: [default]
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: short-lived
  namespace: default
  annotations: {janitor.davit.dev/ttl: 90s}
