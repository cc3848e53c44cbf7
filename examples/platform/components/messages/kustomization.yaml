resources: [welcome.yaml]
labels:
  - pairs: {app.kubernetes.io/part-of: platform}
configMapGenerator:
  - name: opening-hours
    literals: [weekdays=8-18]
