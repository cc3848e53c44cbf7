apiVersion: v2
name: greeter
version: 1.0.0
description: An admission webhook with its own certificate, a custom resource and hooks.
kubeVersion: ">=1.33.0-0"
