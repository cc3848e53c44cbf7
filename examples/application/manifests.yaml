# A page that counts its visits on a volume, behind an application load balancer.
# Put your own values in the two places that are written in capitals: README.md shows how.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: gp3
provisioner: ebs.csi.aws.com
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
parameters:
  type: gp3
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: visits
spec:
  storageClassName: gp3
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Gi}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: visits
data:
  healthz: ok
  index.cgi: |
    #!/bin/sh
    date >>/data/visits
    printf 'Content-Type: text/plain\r\n\r\n'
    echo "Hello from pod $(hostname). This is visit $(wc -l </data/visits)."
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: visits
spec:
  strategy: {type: Recreate} # a volume is on one node at a time
  selector:
    matchLabels: {app: visits}
  template:
    metadata:
      labels: {app: visits}
    spec:
      terminationGracePeriodSeconds: 1 # httpd, as process 1, ignores SIGTERM
      containers:
        - name: httpd
          image: IMAGE
          command: [busybox, httpd, -f, -p, "8080", -h, /www]
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: pages, mountPath: /www}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: visits}
        - name: pages
          configMap:
            name: visits
            items:
              - {key: healthz, path: healthz}
              - {key: index.cgi, path: cgi-bin/index.cgi, mode: 0555}
---
apiVersion: v1
kind: Service
metadata:
  name: visits
spec:
  selector: {app: visits}
  ports:
    - {port: 80, targetPort: http}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: visits
  annotations:
    alb.ingress.kubernetes.io/scheme: internet-facing
    alb.ingress.kubernetes.io/target-type: ip
    alb.ingress.kubernetes.io/listen-ports: '[{"HTTP": 80}, {"HTTPS": 443}]'
    alb.ingress.kubernetes.io/ssl-redirect: "443"
    alb.ingress.kubernetes.io/certificate-arn: CERTIFICATE_ARN
    alb.ingress.kubernetes.io/healthcheck-path: /healthz
spec:
  ingressClassName: alb
  rules:
    - http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: visits, port: {number: 80}}
