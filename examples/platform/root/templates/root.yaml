# The root manages itself, so it repeats the values that an installer may give it.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: platform
  namespace: argocd
  finalizers: [resources-finalizer.argocd.argoproj.io]
spec:
  project: default
  source:
    {{- include "repository" . | nindent 4 }}
    path: root
    helm:
      valueFiles: [values_{{ .Values.size }}.yaml]
      parameters:
        {{- range list "repository" "revision" "domain" }}
        - {name: {{ . }}, value: {{ get $.Values . | quote }}}
        {{- end }}
  destination: {server: https://kubernetes.default.svc, namespace: argocd}
  syncPolicy:
    automated: {prune: true, selfHeal: true}
