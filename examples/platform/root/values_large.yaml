size: large
replicas: 3
storage: 4Gi
components:
  messages: 1
teams: true
