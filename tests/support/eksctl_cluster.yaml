apiVersion: eksctl.io/v1alpha5
kind: ClusterConfig
metadata:
  name: shop
  region: eu-west-1
  version: "1.34"
  tags: {team: retail}
availabilityZones: [eu-west-1a, eu-west-1b]
vpc:
  cidr: 10.7.0.0/16
managedNodeGroups:
  - name: web
    instanceType: t3.medium
    desiredCapacity: 1
    maxSize: 3
    volumeSize: 30
    maxPodsPerNode: 40
    labels: {tier: web}
    propagateASGTags: true
nodeGroups:
  - name: batch
    instanceType: t3.small
    desiredCapacity: 1
    privateNetworking: true
    labels: {tier: batch}
    taints:
      - {key: batch, value: "true", effect: NoSchedule}
    preBootstrapCommands:
      - echo "prepared, $((6 * 7))"
    kubeletExtraConfig:
      maxPods: 25
    ssh:
      publicKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f
addons:
  - name: coredns
    version: latest
    resolveConflicts: overwrite
    configurationValues: "replicaCount: 1"
  - name: aws-ebs-csi-driver
  - name: eks-pod-identity-agent
iam:
  withOIDC: true
  serviceAccounts:
    - metadata: {name: reader, namespace: reports}
      roleName: shop-reader
      attachPolicyARNs: [arn:aws:iam::aws:policy/AmazonEC2ReadOnlyAccess]
  podIdentityAssociations:
    - namespace: reports
      serviceAccountName: scaler
      createServiceAccount: true
      wellKnownPolicies: {autoScaler: true}
iamIdentityMappings:
  - account: "210987654321"
accessConfig:
  accessEntries:
    - principalARN: arn:aws:iam::123456789012:role/shop-reader
      kubernetesGroups: [readers]
      accessPolicies:
        - policyARN: arn:aws:eks::aws:cluster-access-policy/AmazonEKSViewPolicy
          accessScope: {type: namespace, namespaces: [reports]}
cloudWatch:
  clusterLogging:
    enableTypes: [authenticator]
    logRetentionInDays: 7
