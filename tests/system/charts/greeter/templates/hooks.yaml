{{- range list "post-install" "pre-delete" }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ . }}
  annotations: {helm.sh/hook: {{ . }}}
spec:
  template:
    spec:
      restartPolicy: Never
      tolerations: [{operator: Exists}]
      containers: [{name: hook, image: "marram.internal/busybox:1", command: ["true"]}]
{{- end }}
