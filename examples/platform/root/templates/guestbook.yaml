apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: guestbook
  namespace: argocd
  finalizers: [resources-finalizer.argocd.argoproj.io]
spec:
  project: platform
  source:
    {{- include "repository" . | nindent 4 }}
    path: charts/guestbook
    helm:
      valuesObject:
        host: {{ quote .Values.domain }}
        replicas: {{ .Values.replicas }}
        storage: {{ .Values.storage }}
  destination: {server: https://kubernetes.default.svc, namespace: platform-guestbook}
  {{- include "policy" . | nindent 2 }}
