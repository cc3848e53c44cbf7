# Where this tree is pushed. With Marram's own controller, the checkout stands in for it.
repository: https://git.example.com/platform.git
revision: HEAD

size: small
# The guestbook answers to this host name, or with none, to any.
domain: ""
replicas: 1
storage: 1Gi

# Folders of components/, and their waves.
components:
  greetings: -1
teams: false
