apiVersion: v1
kind: ConfigMap
metadata:
  name: greeting
  namespace: default
data:
  GREETING: hello
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: greeter
  namespace: default
  labels: {reloader.davit.dev/enabled: "true"}
spec:
  selector:
    matchLabels: {app: greeter}
  template:
    metadata:
      labels: {app: greeter}
    spec:
      containers:
        - name: web
          image: nginx:1.29
          envFrom: [{configMapRef: {name: greeting}}]
