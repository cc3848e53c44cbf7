apiVersion: v2
name: aws-load-balancer-controller
version: 1.11.0
appVersion: v2.11.0
description: Not the upstream chart. It has its name, and whatever makes a move to or from it hard.
