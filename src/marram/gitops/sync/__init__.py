"""Keeps a cluster in step with Argo CD's Applications. It runs in a pod, or within `install`."""
