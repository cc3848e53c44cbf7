apiVersion: v2
name: guestbook
description: A page behind an Ingress, and a counter of its visits on a volume.
version: 1.0.0
