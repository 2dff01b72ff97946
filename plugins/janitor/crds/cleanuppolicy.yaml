apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: cleanuppolicies.janitor.davit.dev
spec:
  group: janitor.davit.dev
  names: {kind: CleanupPolicy, listKind: CleanupPolicyList, plural: cleanuppolicies, singular: cleanuppolicy}
  scope: Cluster
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Dry run, type: boolean, jsonPath: .spec.dryRun}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: A CleanupPolicy has objects deleted once they are older than their janitor.davit.dev/ttl annotation.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [resources]
              properties:
                resources:
                  description: The kinds to clean up. The plugin's manifest must allow list, watch and delete on each.
                  type: array
                  minItems: 1
                  maxItems: 64
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [apiVersion, kind]
                  items:
                    type: object
                    required: [apiVersion, kind]
                    properties:
                      apiVersion: {type: string, maxLength: 317, pattern: '^([a-z0-9.-]+/)?[a-z0-9-]+$'}
                      kind: {type: string, maxLength: 63, pattern: '^[A-Za-z][A-Za-z0-9-]*$'}
                namespaces:
                  description: Only objects in these namespaces, so none of a cluster-scoped kind. Leave it out for all.
                  type: array
                  minItems: 1
                  maxItems: 64
                  x-kubernetes-list-type: set
                  items: {type: string, maxLength: 63, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?$'}
                selector:
                  description: Only objects with these labels.
                  type: object
                  x-kubernetes-map-type: atomic
                  properties:
                    matchLabels:
                      type: object
                      additionalProperties: {type: string}
                    matchExpressions:
                      type: array
                      items:
                        type: object
                        required: [key, operator]
                        properties:
                          key: {type: string}
                          operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
                          values: {type: array, items: {type: string}}
                dryRun:
                  description: Record an Event on each expired object and delete nothing. Another policy may still delete it.
                  type: boolean
            status:
              type: object
              properties:
                observedGeneration: {type: integer, format: int64}
                resources:
                  type: array
                  items:
                    type: object
                    required: [apiVersion, kind, state]
                    properties:
                      apiVersion: {type: string}
                      kind: {type: string}
                      state: {type: string, enum: [Watching, Syncing, Waiting, Refused]}
                      reason: {type: string}
                      message: {type: string}
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}
