apiVersion: v2
name: davit
description: Runs Kubernetes controllers as Wasm plugins in one process.
type: application
version: 0.1.0
kubeVersion: ">=1.30.0-0"
