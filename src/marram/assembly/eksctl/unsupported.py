"""The keys of eksctl's schema that Marram cannot honour, and why."""

from marram.assembly.eksctl.config import Addon, IdentityMapping, SelfManagedGroup, ServiceAccount

_KEYS_BY_CAUSE = {
    "Marram has no Fargate": """
        fargateProfiles fargatePodExecutionRoleARN fargatePodExecutionRolePermissionsBoundary""",
    "Marram has no Auto Mode, EKS capabilities or Karpenter": """
        autoModeConfig capabilities karpenter""",
    "Marram has no Outposts, Local Zones or hybrid nodes": """
        outpost outpostARN localZones remoteNetworkConfig""",
    "Marram has no IPv6": "autoAllocateIPv6 ipv6Cidr ipv6Pool extraIPv6CIDRs serviceIPv6CIDR",
    "Marram does not install Flux, and has `marram platform` for Argo CD's trees": "gitops",
    "a control plane has fixed settings": """
        controlPlaneScalingConfig controlPlaneEgressMode kubeAPIServerConfig
        kubeControllerManagerConfig kubeSchedulerConfig""",
    "use vpc.clusterEndpoints and vpc.nat, since AWS's names need no VPC endpoint": """
        privateCluster""",
    "it is for upgrades, which this command does not do": "forceUpdateVersion rollbackConfig",
    "nodes are in the cluster's own security group, and in those of attachIDs": """
        sharedNodeSecurityGroup manageSharedNodeSecurityGroupRules withShared withLocal""",
    "open the endpoint with a group of controlPlaneSecurityGroupIDs": "extraCIDRs",
    "nodes are named by their addresses": "hostnameType",
    "nodes have Marram's own image": "bottlerocket containerRuntime enableSsm",
    "nodes have no bootstrap script, but run preBootstrapCommands": "overrideBootstrapCommand",
    "name the type in instanceType": "instanceSelector instancesDistribution",
    "Marram's EC2 does not have it": """
        capacityReservation instanceMarketOptions placement efaEnabled enclaveEnabled""",
    "Marram's Auto Scaling does not have it": """
        asgMetricsCollection maxInstanceLifetime classicLoadBalancerNames""",
    "only a managed node group is updated": "updateConfig",
    "dead nodes are replaced one at a time, by fixed rules": """
        maxParallelNodesRepairedCount maxParallelNodesRepairedPercentage nodeRepairConfigOverrides
        maxUnhealthyNodeThresholdCount maxUnhealthyNodeThresholdPercentage""",
    "Marram has no such policy, so give one in attachPolicy": "appMesh appMeshPreview fsx",
    "add-ons are found by name alone": "owners publishers types",
    "Marram has no EMR": "serviceName namespace",
    "eksctl writes it, and does not read it": "status",
}
CAUSES = {key: cause for cause, keys in _KEYS_BY_CAUSE.items() for key in keys.split()}
# Anywhere else, a key with so common a name is a slip, which must not be skipped.
_ONLY_IN = {
    **dict.fromkeys(("owners", "publishers", "types"), Addon),
    **dict.fromkeys(("serviceName", "namespace"), IdentityMapping),
    "status": ServiceAccount,
    "updateConfig": SelfManagedGroup,
}

_AS_IT_IS: dict[str, object] = {
    "containerRuntime": "containerd",
    "controlPlaneEgressMode": "AWS_MANAGED",
    "controlPlaneScalingConfig": {"tier": "standard"},
    "hostnameType": "ip-name",
    "manageSharedNodeSecurityGroupRules": True,
    "withLocal": True,
    "withShared": True,
}


def is_unsupported(key: str, section: type) -> bool:
    return key in CAUSES and _ONLY_IN.get(key, section) is section


def asks_nothing(key: str, value: object) -> bool:
    """Whether leaving the key out would mean the same. `eksctl --dry-run` writes many such."""
    if key in _AS_IT_IS:
        return value in (_AS_IT_IS[key], {})
    if isinstance(value, dict):
        return value.get("enabled") is False or not any(value.values())
    return not value
