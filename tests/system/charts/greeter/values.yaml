clusterName: ""
greeting: hello
extra: true
