apiVersion: example.davit.dev/v1
kind: Upstream
metadata:
  name: database
  namespace: default
spec:
  address: DB.example.com:5432
