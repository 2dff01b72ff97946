apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
  namespace: default
  labels: {example.davit.dev/budget: "true"}
spec:
  replicas: 8
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
    spec:
      containers:
        - {name: web, image: "nginx:1.29"}
