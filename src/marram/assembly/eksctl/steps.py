"""The order in which a file's cluster is made. What exists already is left as it is."""

from collections.abc import Callable
from functools import partial
from typing import Any

from marram.assembly import eks, roles
from marram.assembly.addons import find_addon
from marram.assembly.clients import tolerating
from marram.assembly.eksctl import groups, identities
from marram.assembly.eksctl.addons import Planned, make_addon
from marram.assembly.eksctl.config import (
    AccessEntry,
    Association,
    ManagedGroup,
    ObjectMeta,
    SelfManagedGroup,
    keyed,
)
from marram.assembly.eksctl.faults import making
from marram.assembly.eksctl.kubernetes import Kubernetes, node_mapping
from marram.assembly.eksctl.parts import Parts, given
from marram.assembly.eksctl.survey import Plan
from marram.assembly.eksctl.vpc import Network
from marram.assembly.extras import log_group_name
from marram.assembly.progress import Progress
from marram.assembly.waiting import Description, wait_until_active

_TAKEN = "ResourceInUseException"


def create(
    parts: Parts, plan: Plan, progress: Progress, on_serving: Callable[[Description], Kubernetes]
) -> None:
    aws, config = parts.aws, parts.config
    progress.step("Creating the VPC and the roles")
    with making("vpc"):
        network = plan.network.made(aws, parts.cluster)
    node_roles = {}
    for key, group in config.groups():
        with making(f"{key}.iam"):
            node_roles[group.name] = identities.node_role(parts, group)

    progress.step(f"Starting the control plane, Kubernetes {plan.version}")
    look = partial(eks.find_cluster, aws, parts.cluster)
    if look():
        progress.note(f"Cluster {parts.cluster} exists, and keeps its settings.")
    else:
        with making("the cluster"):
            _start_cluster(parts, plan.version, network)
    cluster = wait_until_active(f"Cluster {parts.cluster}", look, progress)
    kubernetes = on_serving(cluster)

    progress.step("Giving access, and roles to pods")
    provider_arn = roles.make_provider(aws, cluster) if config.iam.with_oidc else None
    accounts = _make_service_accounts(parts, kubernetes, provider_arn) if provider_arn else {}
    for key, each in keyed("iam.podIdentityAssociations", config.iam.pod_identity_associations):
        with making(key):
            _associate(parts, kubernetes, each)
    _give_access(parts, kubernetes, [node_roles[each.name] for each in config.node_groups])

    def install(addons: list[Planned]) -> None:
        if not addons:
            return
        progress.step(f"Installing {', '.join(each.name for each in addons)}")
        looks = {each.name: partial(find_addon, aws, parts.cluster, each.name) for each in addons}
        for addon in addons:
            if not (found := looks[addon.name]()):
                with making(addon.key):
                    make_addon(parts, addon, provider_arn, accounts)
                continue
            progress.note(f"Add-on {addon.name} exists, and keeps its settings.")
            if addon.precedes_nodes and found["status"] == "DEGRADED":
                del looks[addon.name]  # It may lack the very nodes that come next.
        for name, look in looks.items():
            wait_until_active(f"Add-on {name}", look, progress)

    install([each for each in plan.addons if each.precedes_nodes])
    if node_roles:
        progress.step(f"Starting the nodes of {', '.join(node_roles)}")
        _make_groups(parts, cluster, network, node_roles, kubernetes, progress)
    install([each for each in plan.addons if not each.precedes_nodes])


def _start_cluster(parts: Parts, version: str, network: Network) -> None:
    aws, config, vpc = parts.aws, parts.config, parts.config.vpc
    access, logging = config.access_config, config.cloud_watch.cluster_logging
    role_arn, key_arn = identities.cluster_role(parts), config.secrets_encryption.key_arn
    if logging.types:
        name = log_group_name(parts.cluster)
        with tolerating("ResourceAlreadyExistsException"):
            aws.logs.create_log_group(logGroupName=name, tags=parts.tags)
        if days := logging.log_retention_in_days:
            aws.logs.put_retention_policy(logGroupName=name, retentionInDays=days)
    is_admin = access.bootstrap_cluster_creator_admin_permissions
    services = config.kubernetes_network_config.service_ipv4_cidr
    aws.eks.create_cluster(
        name=parts.cluster,
        version=version,
        roleArn=role_arn,
        tags=parts.tags,
        bootstrapSelfManagedAddons=False,
        accessConfig={
            "authenticationMode": access.authentication_mode,
            "bootstrapClusterCreatorAdminPermissions": is_admin,
        },
        upgradePolicy={"supportType": config.upgrade_policy.support_type},
        **given(
            resourcesVpcConfig=given(
                subnetIds=network.for_control_plane(vpc),
                securityGroupIds=vpc.control_plane_groups,
                endpointPublicAccess=vpc.cluster_endpoints.public_access,
                endpointPrivateAccess=vpc.cluster_endpoints.private_access,
                publicAccessCidrs=list(vpc.public_access_cidrs),
            ),
            kubernetesNetworkConfig=given(serviceIpv4Cidr=services),
            logging=logging.types
            and {"clusterLogging": [{"types": logging.types, "enabled": True}]},
            encryptionConfig=key_arn
            and [{"resources": ["secrets"], "provider": {"keyArn": key_arn}}],
            zonalShiftConfig=given(enabled=config.zonal_shift_config.enabled),
        ),
    )


def _make_service_accounts(
    parts: Parts, kubernetes: Kubernetes, provider_arn: str
) -> dict[tuple[str, str], str]:
    """Returns their roles, by namespace and name."""
    made = {}
    for key, account in keyed("iam.serviceAccounts", parts.config.iam.service_accounts):
        meta = account.metadata
        name = account.role_name or parts.name("account", meta.namespace, meta.name)
        pods = meta.namespace, account.subject_pattern or meta.name
        with making(key):
            arn = account.attach_role_arn or identities.irsa_role(
                parts, name, provider_arn, pods, account
            )
        if not account.role_only:
            kubernetes.make_service_account(meta, arn)
        made[meta.namespace, meta.name] = arn
    return made


def _associate(parts: Parts, kubernetes: Kubernetes, asked: Association) -> None:
    assert asked.namespace
    role_arn = identities.association_role(parts, asked.namespace, asked)
    if asked.create_service_account:
        kubernetes.make_service_account(
            ObjectMeta(asked.service_account_name, asked.namespace), None
        )
    with tolerating(_TAKEN):
        parts.aws.eks.create_pod_identity_association(
            clusterName=parts.cluster,
            namespace=asked.namespace,
            serviceAccount=asked.service_account_name,
            roleArn=role_arn,
            disableSessionTags=asked.disable_session_tags,
            tags={**parts.shared_tags, **asked.tags},
            **given(targetRoleArn=asked.target_role_arn, policy=asked.policy),
        )


def _give_access(parts: Parts, kubernetes: Kubernetes, node_roles: list[str]) -> None:
    """`node_roles` are those of self-managed nodes, which EKS does not admit by itself."""
    access, mappings = parts.config.access_config, list(parts.config.iam_identity_mappings)
    entries = list(keyed("accessConfig.accessEntries", access.access_entries))
    if access.authentication_mode == "CONFIG_MAP":
        mappings += map(node_mapping, node_roles)
    else:
        entries += [("nodeGroups", AccessEntry(arn, "EC2_LINUX")) for arn in node_roles]
    for key, entry in entries:
        with making(key):
            _make_entry(parts, entry)
    kubernetes.map_identities(mappings)


def _make_entry(parts: Parts, entry: AccessEntry) -> None:
    client = parts.aws.eks
    named: dict[str, Any] = {"clusterName": parts.cluster, "principalArn": entry.principal_arn}
    names = given(
        kubernetesGroups=list(entry.kubernetes_groups), username=entry.kubernetes_username
    )
    with tolerating(_TAKEN):
        client.create_access_entry(**named, type=entry.type, tags=parts.shared_tags)
    if names:  # Not in the call above, since the cluster's creator has an entry already.
        client.update_access_entry(**named, **names)
    for policy in entry.access_policies:
        scope = policy.access_scope
        client.associate_access_policy(
            **named,
            policyArn=policy.policy_arn,
            accessScope={"type": scope.type, "namespaces": list(scope.namespaces)},
        )


def _make_groups(
    parts: Parts,
    cluster: Description,
    network: Network,
    node_roles: dict[str, str],
    kubernetes: Kubernetes,
    progress: Progress,
) -> None:
    for key, group in parts.config.groups():
        with making(key):
            if groups.exists(parts, group):
                progress.note(f"Node group {group.name} exists, and keeps its settings.")
            elif isinstance(group, ManagedGroup):
                groups.start_managed(parts, cluster, network, group, node_roles[group.name])
            elif isinstance(group, SelfManagedGroup):
                groups.start_self_managed(parts, cluster, network, group, node_roles[group.name])
    is_admin = parts.config.access_config.bootstrap_cluster_creator_admin_permissions
    if parts.config.node_groups and not is_admin:
        progress.note("This command may not list Nodes, so it waits for their instances alone.")
    for key, group in parts.config.groups():
        with making(key):
            groups.finish(parts, group, kubernetes.ready_instances if is_admin else None, progress)
