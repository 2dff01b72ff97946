apiVersion: v1
kind: ConfigMap
metadata:
  name: services
  namespace: default
  labels: {example.davit.dev/tally: "true"}
data:
  apiVersion: v1
  kind: Service
