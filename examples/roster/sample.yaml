apiVersion: v1
kind: ConfigMap
metadata:
  name: roster
  namespace: default
data: {red: "", green: "", blue: "", cyan: "", amber: ""}
