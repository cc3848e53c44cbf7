"""What is wrong with a ClusterConfig whose keys are each right."""

from collections.abc import Iterable, Iterator

from marram.assembly.eksctl.config import (
    Association,
    ClusterConfig,
    Group,
    ManagedGroup,
    Section,
    ServiceAccount,
    changed_keys,
    keyed,
)
from marram.assembly.eksctl.faults import Faults
from marram.images.releases import RELEASES

Fault = tuple[str, str]

AGENT = "eks-pod-identity-agent"
MAX_GROUPS = 30
MAX_TAGS = 20
"""In one place. A part has the cluster's, its own and Marram's, and AWS allows it 50."""
_OF_A_MADE_ROLE = """
    attachPolicy attachPolicyARNs wellKnownPolicies withAddonPolicies roleName instanceRoleName
    permissionPolicy permissionPolicyName permissionPolicyARNs permissionsBoundary
    permissionsBoundaryARN instanceRolePermissionsBoundary serviceRolePermissionsBoundary
    subjectPattern"""
_OF_A_MADE_TEMPLATE = """
    instanceType ami ssh securityGroups volumeName volumeSize volumeType volumeEncrypted
    volumeKmsKeyID volumeIOPS volumeThroughput additionalVolumes preBootstrapCommands
    maxPodsPerNode disableIMDSv1 disablePodIMDS instanceName instancePrefix ebsOptimized
    enableDetailedMonitoring"""
_RESERVED = (".kubernetes.io", ".k8s.io", ".eks.amazonaws.com")
_OPEN_TO_KUBELETS = (".node.kubernetes.io", ".kubelet.kubernetes.io")


def check_rules(config: ClusterConfig) -> None:
    faults = Faults()
    for find in (_of_cluster, _of_vpc, _of_groups, _of_addons, _of_pods, _of_access):
        for fault in find(config):
            faults.add(*fault)
    faults.refuse_any()


def _of_cluster(config: ClusterConfig) -> Iterator[Fault]:
    if (minor := config.metadata.minor) and minor not in RELEASES:
        yield "metadata.version", f"Marram has Kubernetes {', '.join(RELEASES)}, and not {minor}"
    tags = {key: each.tags for key, each in config.groups()} | {"metadata": config.metadata.tags}
    for key in (key for key, each in tags.items() if len(each) > MAX_TAGS):
        yield f"{key}.tags", f"there may be {MAX_TAGS}"
    logging = config.cloud_watch.cluster_logging
    if logging.log_retention_in_days and not logging.types:
        yield "cloudWatch.clusterLogging.logRetentionInDays", "needs enableTypes"
    yield from _apart("iam", config.iam, "serviceRoleARN", _OF_A_MADE_ROLE)


def _of_vpc(config: ClusterConfig) -> Iterator[Fault]:
    vpc, endpoints = config.vpc, config.vpc.cluster_endpoints
    has_subnets = bool(vpc.subnets.public or vpc.subnets.private)
    if not (endpoints.public_access or endpoints.private_access):
        yield "vpc.clusterEndpoints", "publicAccess or privateAccess must be true"
    if vpc.id and not has_subnets:
        yield "vpc.id", "needs vpc.subnets"
    if has_subnets and config.availability_zones:
        yield "availabilityZones", "does not go with vpc.subnets"
    if has_subnets and vpc.nat.gateway == "HighlyAvailable":
        yield "vpc.nat", "a VPC that exists keeps its own routes"
    yield from _apart("vpc", vpc, "controlPlaneSubnetIDs", "controlPlaneOnPrivateSubnets")


def _of_groups(config: ClusterConfig) -> Iterator[Fault]:
    groups = list(config.groups())
    if len(groups) > MAX_GROUPS:
        yield groups[MAX_GROUPS][0], f"a file may have {MAX_GROUPS} node groups"
    yield from _repeated((key, group.name) for key, group in groups)
    for key, group in groups:
        yield from _of_group(key, group)
        if isinstance(group, ManagedGroup):
            yield from _of_managed_group(key, group)


def _of_group(key: str, group: Group) -> Iterator[Fault]:
    least, desired, most = group.sizes
    if not least <= desired <= most:
        order = "minSize <= desiredCapacity <= maxSize"
        yield key, f"must have {order}, but they come to {least}, {desired} and {most}"
    for label in group.labels:
        domain = "." + label.rpartition("/")[0]
        if domain.endswith(_RESERVED) and not domain.endswith(_OPEN_TO_KUBELETS):
            yield f"{key}.labels.{label}", "a kubelet may not give its node this label"
    marks = (f"{taint.key}:{taint.effect}" for taint in group.taints)
    yield from _repeated(keyed(f"{key}.taints", marks))
    if len(group.ssh.keys) > 1:
        yield f"{key}.ssh", "takes one of publicKey, publicKeyName and publicKeyPath"
    if group.volume_name not in (None, "/dev/xvda"):
        yield f"{key}.volumeName", "the root device is /dev/xvda"
    for at, volume in keyed(f"{key}.additionalVolumes", group.additional_volumes):
        if not volume.volume_name:
            yield f"{at}.volumeName", "is missing"
    yield from _apart(key, group, "subnets", "availabilityZones")
    for given in ("instanceRoleARN", "instanceProfileARN"):
        yield from _apart(f"{key}.iam", group.iam, given, _OF_A_MADE_ROLE)


def _of_managed_group(key: str, group: ManagedGroup) -> Iterator[Fault]:
    if group.iam.instance_profile_arn:
        yield f"{key}.iam.instanceProfileARN", "a managed node group takes instanceRoleARN"
    if group.image_id and group.release_version:
        yield f"{key}.releaseVersion", "does not go with ami"
    if group.max_size == 0:
        yield f"{key}.maxSize", "must be at least 1"
    yield from _apart(key, group, "instanceTypes", "instanceType")
    yield from _apart(key, group, "launchTemplate", _OF_A_MADE_TEMPLATE)
    limits = group.update_config
    yield from _apart(f"{key}.updateConfig", limits, "maxUnavailable", "maxUnavailablePercentage")


def _of_addons(config: ClusterConfig) -> Iterator[Fault]:
    names = [addon.name.lower() for addon in config.addons]
    yield from _repeated(keyed("addons", names))
    settings = config.addons_config
    if settings.disable_default_addons and "vpc-cni" not in names and any(config.groups()):
        yield (
            "addonsConfig.disableDefaultAddons",
            "no node would be Ready without vpc-cni in addons",
        )
    by_agent = [key for key, _ in config.associations()]
    if settings.auto_apply_pod_identity_associations:
        by_agent.append("addonsConfig.autoApplyPodIdentityAssociations")
    for key, addon in keyed("addons", config.addons):
        if (addon.has_policies or addon.service_account_role_arn) and not config.iam.with_oidc:
            yield key, "its role needs iam.withOIDC"
        if addon.use_default_pod_identity_associations:
            by_agent.append(f"{key}.useDefaultPodIdentityAssociations")
        for given in ("serviceAccountRoleARN", "podIdentityAssociations"):
            yield from _apart(key, addon, given, _OF_A_MADE_ROLE)
        yield from _apart(key, addon, "podIdentityAssociations", "serviceAccountRoleARN")
        for at, each in keyed(f"{key}.podIdentityAssociations", addon.pod_identity_associations):
            for name in {"targetRoleARN", "disableSessionTags", "policy"} & {*changed_keys(each)}:
                yield f"{at}.{name}", "only iam.podIdentityAssociations can have it"
    if AGENT not in names:
        yield from ((key, f"needs {AGENT} in addons") for key in by_agent)


def _of_pods(config: ClusterConfig) -> Iterator[Fault]:
    accounts = list(keyed("iam.serviceAccounts", config.iam.service_accounts))
    if accounts and not config.iam.with_oidc:
        yield "iam.serviceAccounts", "needs iam.withOIDC"
    yield from _repeated((key, f"{a.metadata.namespace}/{a.metadata.name}") for key, a in accounts)
    for key, account in accounts:
        if not (account.has_policies or account.attach_role_arn):
            yield key, "needs attachPolicyARNs, attachPolicy, wellKnownPolicies or attachRoleARN"
        yield from _apart(key, account, "attachRoleARN", _OF_A_MADE_ROLE)
    own = list(keyed("iam.podIdentityAssociations", config.iam.pod_identity_associations))
    yield from ((f"{key}.namespace", "is missing") for key, each in own if not each.namespace)
    yield from _repeated((key, f"{a.namespace}/{a.service_account_name}") for key, a in own)
    for key, association in config.associations():
        yield from _apart(key, association, "roleARN", _OF_A_MADE_ROLE)
    yield from _repeated((key, name.lower()) for key, name in named_roles(config))


def _of_access(config: ClusterConfig) -> Iterator[Fault]:
    access, mode = config.access_config, config.access_config.authentication_mode
    entries = list(keyed("accessConfig.accessEntries", access.access_entries))
    if entries and mode == "CONFIG_MAP":
        yield "accessConfig.accessEntries", "need the authenticationMode API or API_AND_CONFIG_MAP"
    yield from _repeated((key, entry.principal_arn) for key, entry in entries)
    for key, entry in entries:
        yield from _apart(key, entry, "type", "kubernetesGroups kubernetesUsername accessPolicies")
        for at, policy in keyed(f"{key}.accessPolicies", entry.access_policies):
            if (policy.access_scope.type == "namespace") != bool(policy.access_scope.namespaces):
                yield f"{at}.accessScope", "has namespaces if, and only if, its type is namespace"
    if len(config.identity_providers) > 1:
        yield "identityProviders[1]", "a cluster may have only one"
    if config.iam_identity_mappings and mode == "API":
        yield "iamIdentityMappings", "have no effect in the authenticationMode API"
    for key, mapping in keyed("iamIdentityMappings", config.iam_identity_mappings):
        if not (mapping.account or (mapping.arn and (mapping.username or mapping.groups))):
            yield key, "needs an account, or an arn with a username or groups"
        yield from _apart(key, mapping, "account", "arn username groups")
    if not access.bootstrap_cluster_creator_admin_permissions and (
        mode == "CONFIG_MAP" or config.iam_identity_mappings or _makes_accounts(config)
    ):
        key = "accessConfig.bootstrapClusterCreatorAdminPermissions"
        yield key, "must be true for this command to write service accounts or aws-auth"


def named_roles(config: ClusterConfig) -> Iterator[tuple[str, str]]:
    """The roles that are to be made under the user's own names, each with its key."""
    for key, group in config.groups():
        if group.iam.instance_role_name:
            yield f"{key}.iam.instanceRoleName", group.iam.instance_role_name
    of_pods: list[tuple[str, ServiceAccount | Association]] = [
        *keyed("iam.serviceAccounts", config.iam.service_accounts),
        *config.associations(),
    ]
    for key, each in of_pods:
        if each.role_name:
            yield f"{key}.roleName", each.role_name


def _makes_accounts(config: ClusterConfig) -> bool:
    return any(not each.role_only for each in config.iam.service_accounts) or any(
        each.create_service_account for each in config.iam.pod_identity_associations
    )


def _apart(key: str, section: Section, one: str, others: str) -> Iterator[Fault]:
    if one in (given := changed_keys(section)):
        for other in (each for each in others.split() if each in given):
            yield f"{key}.{other}", f"does not go with {one}"


def _repeated(names: Iterable[tuple[str, str]]) -> Iterator[Fault]:
    first: dict[str, str] = {}
    for key, name in names:
        if first.setdefault(name, key) != key:
            yield key, f"{name} is already in {first[name]}"
