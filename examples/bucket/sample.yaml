apiVersion: example.davit.dev/v1
kind: Bucket
metadata:
  name: photos
  namespace: default
spec:
  quotaGiB: 10
