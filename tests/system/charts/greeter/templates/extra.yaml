{{- if .Values.extra }}
apiVersion: greeter.example/v1
kind: Greeting
metadata: {name: extra}
spec: {cluster: {{ .Values.clusterName | quote }}}
{{- end }}
