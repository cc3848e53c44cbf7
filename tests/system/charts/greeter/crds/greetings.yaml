apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: salutes.greeter.example}
spec:
  group: greeter.example
  scope: Namespaced
  names: {kind: Greeting, plural: salutes}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
