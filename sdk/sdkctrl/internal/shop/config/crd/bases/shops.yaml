apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: shops.test.davit.dev
spec:
  group: test.davit.dev
  names: {kind: Shop, listKind: ShopList, plural: shops, singular: shop}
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
            spec: {type: object, properties: {tills: {type: integer}, prices: {type: string}}}
            status: {type: object, properties: {tills: {type: integer}, currency: {type: string}, region: {type: string}}}
    - name: v2
      served: true
      storage: false
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, properties: {checkouts: {type: integer}, prices: {type: string}}}
            status: {type: object, properties: {tills: {type: integer}, currency: {type: string}, region: {type: string}}}
