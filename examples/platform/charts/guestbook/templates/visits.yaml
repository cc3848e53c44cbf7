apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: platform
provisioner: ebs.csi.aws.com
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: visits
spec:
  storageClassName: platform
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: {{ .Values.storage }}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: visits
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: visits}
  template:
    metadata:
      labels: {app: visits}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: visits
          image: {{ .Values.image }}
          command:
            - sh
            - -ec
            - |
              mkdir /var/www/cgi-bin
              cat >/var/www/cgi-bin/visit <<'END'
              #!/bin/sh
              date >>/data/visits
              printf 'Content-Type: text/plain\r\n\r\n'
              wc -l </data/visits
              END
              chmod +x /var/www/cgi-bin/visit
              echo ok >/var/www/index.html
              exec httpd -f -p 8080 -h /var/www
          ports: [{containerPort: 8080}]
          volumeMounts: [{name: data, mountPath: /data}]
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: visits}
---
apiVersion: v1
kind: Service
metadata:
  name: visits
spec:
  selector: {app: visits}
  ports: [{port: 80, targetPort: 8080}]
