{{- if .Values.teams }}
apiVersion: argoproj.io/v1alpha1
kind: ApplicationSet
metadata:
  name: teams
  namespace: argocd
  annotations: {argocd.argoproj.io/sync-wave: "1"}
spec:
  generators:
    - git:
        repoURL: {{ quote .Values.repository }}
        revision: {{ quote .Values.revision }}
        directories: [{path: teams/*}]
  template:
    metadata:
      name: team-{{ "{{path.basename}}" }}
    spec:
      project: platform
      source:
        {{- include "repository" . | nindent 8 }}
        path: "{{ "{{path}}" }}"
      destination:
        server: https://kubernetes.default.svc
        namespace: platform-team-{{ "{{path.basename}}" }}
      {{- include "policy" . | nindent 6 }}
{{- end }}
