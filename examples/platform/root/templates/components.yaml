{{- range $name, $wave := .Values.components }}
---
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: {{ $name }}
  namespace: argocd
  annotations: {argocd.argoproj.io/sync-wave: {{ quote $wave }}}
  finalizers: [resources-finalizer.argocd.argoproj.io]
spec:
  project: platform
  source:
    {{- include "repository" $ | nindent 4 }}
    path: components/{{ $name }}
  destination: {server: https://kubernetes.default.svc, namespace: platform-{{ $name }}}
  {{- include "policy" $ | nindent 2 }}
{{- end }}
