apiVersion: apps/v1
kind: Deployment
metadata:
  name: page
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {app: page}
  template:
    metadata:
      labels: {app: page}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: page
          image: {{ .Values.image }}
          command: [sh, -c, 'echo "$GREETING" >/var/www/index.html; exec httpd -f -p 8080 -h /var/www']
          env: [{name: GREETING, value: {{ quote .Values.greeting }}}]
          ports: [{containerPort: 8080}]
---
apiVersion: v1
kind: Service
metadata:
  name: page
spec:
  selector: {app: page}
  ports: [{port: 80, targetPort: 8080}]
