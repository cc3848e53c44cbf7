apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: guestbook
  annotations:
    alb.ingress.kubernetes.io/scheme: internet-facing
    alb.ingress.kubernetes.io/target-type: ip
spec:
  ingressClassName: alb
  rules:
    - {{- with .Values.host }}
      host: {{ quote . }}
      {{- end }}
      http:
        paths:
          - path: /cgi-bin/visit
            pathType: Exact
            backend:
              service: {name: visits, port: {number: 80}}
          - path: /
            pathType: Prefix
            backend:
              service: {name: page, port: {number: 80}}
