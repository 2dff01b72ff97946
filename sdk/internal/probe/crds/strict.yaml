apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: stricts.test.davit.dev
spec:
  group: test.davit.dev
  names: {kind: Strict, plural: stricts}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status:
              type: object
              required: [url, members, backup]
              properties:
                observedGeneration: {type: integer}
                url: {type: string}
                phase: {type: string, enum: [Up, Down]}
                members: {type: array, items: {type: string}}
                backup: {type: object, required: [name], properties: {name: {type: string}}}
                conditions:
                  type: array
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string, pattern: '^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$'}
                      message: {type: string, maxLength: 32768}
                      observedGeneration: {type: integer}
                      lastTransitionTime: {type: string, format: date-time}
