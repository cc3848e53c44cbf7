{{- define "policy" -}}
syncPolicy:
  automated: {prune: true, selfHeal: true}
  syncOptions: [CreateNamespace=true]
  retry:
    limit: 10
    backoff: {duration: 2s, factor: 2, maxDuration: 1m}
{{- end }}

{{- define "repository" -}}
repoURL: {{ quote .Values.repository }}
targetRevision: {{ quote .Values.revision }}
{{- end }}
