"""The order in which a file's cluster is made. What exists already is left as it is."""

from collections.abc import Callable
from functools import partial

from marram.assembly import eks, roles
from marram.assembly.addons import find_addon
from marram.assembly.clients import tolerating
from marram.assembly.eksctl import access, groups, identities
from marram.assembly.eksctl.addons import Planned, make_addon
from marram.assembly.eksctl.config import (
    ManagedGroup,
    SelfManagedGroup,
)
from marram.assembly.eksctl.faults import making
from marram.assembly.eksctl.kubernetes import Kubernetes
from marram.assembly.eksctl.parts import Parts, given
from marram.assembly.eksctl.survey import Plan
from marram.assembly.eksctl.vpc import Network
from marram.assembly.extras import log_group_name
from marram.assembly.progress import Progress
from marram.assembly.waiting import Description, wait_until_active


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
    accounts = access.give_roles_to_pods(parts, kubernetes, provider_arn)
    access.give_access(parts, kubernetes, [node_roles[each.name] for each in config.node_groups])
    access.trust_identity_providers(parts, progress)

    install = partial(_install, parts, provider_arn, accounts, progress)
    install([each for each in plan.addons if each.precedes_nodes])
    if node_roles:
        progress.step(f"Starting the nodes of {', '.join(node_roles)}")
        _make_groups(parts, cluster, network, node_roles, kubernetes, progress)
    install([each for each in plan.addons if not each.precedes_nodes])


def _start_cluster(parts: Parts, version: str, network: Network) -> None:
    aws, config, vpc = parts.aws, parts.config, parts.config.vpc
    logging = config.cloud_watch.cluster_logging
    role_arn, key_arn = identities.cluster_role(parts), config.secrets_encryption.key_arn
    if logging.types:
        name = log_group_name(parts.cluster)
        with tolerating("ResourceAlreadyExistsException"):
            aws.logs.create_log_group(logGroupName=name, tags=parts.tags)
        if days := logging.log_retention_in_days:
            aws.logs.put_retention_policy(logGroupName=name, retentionInDays=days)
    is_admin = config.access_config.bootstrap_cluster_creator_admin_permissions
    services = config.kubernetes_network_config.service_ipv4_cidr
    aws.eks.create_cluster(
        name=parts.cluster,
        version=version,
        roleArn=role_arn,
        tags=parts.tags,
        bootstrapSelfManagedAddons=False,
        accessConfig={
            "authenticationMode": config.access_config.authentication_mode,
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


def _install(
    parts: Parts,
    provider_arn: str | None,
    accounts: dict[tuple[str, str], str],
    progress: Progress,
    addons: list[Planned],
) -> None:
    if addons:
        progress.step(f"Installing {', '.join(each.name for each in addons)}")
    looks = {each.name: partial(find_addon, parts.aws, parts.cluster, each.name) for each in addons}
    for addon in addons:
        if found := looks[addon.name]():
            progress.note(f"Add-on {addon.name} exists, and keeps its settings.")
            if addon.precedes_nodes and found["status"] == "DEGRADED":
                del looks[addon.name]  # It may lack the very nodes that come next.
        else:
            with making(addon.key):
                make_addon(parts, addon, provider_arn, accounts)
    for name, look in looks.items():
        wait_until_active(f"Add-on {name}", look, progress)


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
