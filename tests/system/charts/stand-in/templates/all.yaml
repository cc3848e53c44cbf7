apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ .Release.Name }}}
---
apiVersion: v1
kind: Secret
metadata: {name: stand-in}
stringData:
  key: {{ genPrivateKey "ecdsa" | quote }}
  values: {{ toJson .Values | quote }}
---
# The built-in add-on has a Deployment of this name, with another selector.
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ .Release.Name }}}
spec:
  selector: {matchLabels: {app: stand-in}}
  template:
    metadata: {labels: {app: stand-in}}
    spec: {containers: [{name: main, image: "marram.internal/pause:1"}]}
---
# Nothing answers it, and it stands in the way of the built-in add-on's roles.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: stand-in}
webhooks:
  - name: stand-in.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig: {service: {name: stand-in, namespace: {{ .Release.Namespace }}}}
    rules:
      - apiGroups: [rbac.authorization.k8s.io]
        apiVersions: [v1]
        resources: [clusterroles]
        operations: [CREATE]
