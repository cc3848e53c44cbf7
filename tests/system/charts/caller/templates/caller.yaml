apiVersion: v1
kind: ServiceAccount
metadata: {name: caller}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: caller}
spec:
  strategy: {type: Recreate}
  selector: {matchLabels: {app: caller}}
  template:
    metadata: {labels: {app: caller}}
    spec:
      serviceAccountName: caller
      nodeName: {{ .Values.node | quote }}
      terminationGracePeriodSeconds: 0
      containers:
        - name: main
          image: marram.internal/node-usr:1
          command: [sleep, infinity]
          env:
            - {name: FACTS, value: "{{ .Values.clusterName }} {{ .Values.region }} {{ .Values.vpcId }}"}
          volumeMounts:
            - {name: usr, mountPath: /usr, readOnly: true}
            - {name: sdk, mountPath: /sdk}
      volumes:
        - {name: usr, hostPath: {path: /usr}}
        - {name: sdk, hostPath: {path: /opt/sdk}}
