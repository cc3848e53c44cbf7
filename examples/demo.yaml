# Two web servers behind a Service. Each answers with its own name, address and node.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hello
spec:
  replicas: 2
  selector:
    matchLabels: {app: hello}
  template:
    metadata:
      labels: {app: hello}
    spec:
      terminationGracePeriodSeconds: 1 # httpd, as process 1, ignores SIGTERM
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: hello}
      containers:
        - name: httpd
          image: marram.internal/busybox:1
          command:
            - sh
            - -c
            - |
              echo "Hello from pod $HOSTNAME at $ADDRESS, on node $NODE" > /var/www/index.html
              exec httpd -f -p 8080 -h /var/www
          env:
            - name: ADDRESS
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - name: NODE
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /, port: http}
            periodSeconds: 2
---
apiVersion: v1
kind: Service
metadata:
  name: hello
spec:
  selector: {app: hello}
  ports:
    - {port: 80, targetPort: http}
