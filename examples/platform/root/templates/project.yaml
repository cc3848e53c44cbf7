apiVersion: argoproj.io/v1alpha1
kind: AppProject
metadata:
  name: platform
  namespace: argocd
  annotations: {argocd.argoproj.io/sync-wave: "-2"}
spec:
  sourceRepos: [{{ quote .Values.repository }}]
  destinations:
    - {server: https://kubernetes.default.svc, namespace: platform-*}
  clusterResourceWhitelist:
    - {group: "", kind: Namespace}
    - {group: apiextensions.k8s.io, kind: CustomResourceDefinition}
    - {group: storage.k8s.io, kind: StorageClass}
