greeting: Hello from the platform.
image: marram.internal/busybox:1
host: ""
replicas: 1
storage: 1Gi
