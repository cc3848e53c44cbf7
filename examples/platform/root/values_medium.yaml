size: medium
replicas: 2
storage: 2Gi
components:
  messages: 1
