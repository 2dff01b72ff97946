apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: mutating-webhook-configuration
webhooks:
  - name: mshop.test.davit.dev
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: webhook-service, namespace: system, path: /mutate-test-davit-dev-v1-shop}
    failurePolicy: Fail
    sideEffects: None
    rules:
      - {apiGroups: [test.davit.dev], apiVersions: [v1], operations: [CREATE], resources: [shops]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: validating-webhook-configuration
webhooks:
  - name: vshop.test.davit.dev
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: webhook-service, namespace: system, path: /check-shops}
    failurePolicy: Fail
    sideEffects: None
    rules:
      - {apiGroups: [test.davit.dev], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [shops]}
