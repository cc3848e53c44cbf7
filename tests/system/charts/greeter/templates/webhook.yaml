{{- $host := printf "greeter.%s.svc" .Release.Namespace }}
{{- $key := genPrivateKey "ecdsa" }}
{{- $identity := genSelfSignedCertWithKey $host nil (list $host) 30 $key }}
apiVersion: v1
kind: Secret
metadata: {name: greeter}
stringData:
  identity.pem: {{ print $identity.Cert $identity.Key | quote }}
  greeting: {{ .Values.greeting | quote }}
  serve.py: {{ .Files.Get "serve.py" | quote }}
---
apiVersion: v1
kind: Service
metadata: {name: greeter}
spec:
  selector: {app: greeter}
  ports: [{port: 443, targetPort: 8443}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: greeter}
spec:
  selector: {matchLabels: {app: greeter}}
  template:
    metadata: {labels: {app: greeter}}
    spec:
      terminationGracePeriodSeconds: 0
      tolerations: [{operator: Exists}]
      containers:
        - name: greeter
          image: marram.internal/node-usr:1
          command: [/usr/bin/python3, /greeter/serve.py]
          readinessProbe: {tcpSocket: {port: 8443}, periodSeconds: 1}
          volumeMounts:
            - {name: usr, mountPath: /usr, readOnly: true}
            - {name: files, mountPath: /greeter}
      volumes:
        - {name: usr, hostPath: {path: /usr}}
        - {name: files, secret: {secretName: greeter}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: greeter}
webhooks:
  - name: greeter.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    objectSelector: {matchLabels: {greet: me}}
    rules: [{apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE]}]
    clientConfig:
      caBundle: {{ b64enc $identity.Cert }}
      service: {name: greeter, namespace: {{ .Release.Namespace }}}
