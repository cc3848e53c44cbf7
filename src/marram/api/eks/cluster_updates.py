"""Changes to a cluster's settings. Each is an update that ends when the control plane has it."""

import json
from collections.abc import Callable

import msgspec

from marram.api.eks import cluster_network, cluster_settings
from marram.api.eks.lookup import cluster_named, subnets_named
from marram.api.eks.permissions import on_cluster, to_update_cluster
from marram.api.eks.updates import SAME_UPDATE, param_name, update_shape
from marram.api.operation import Call, Shape, operation
from marram.cloud.ec2.records import NetworkInterface, Vpc
from marram.cloud.eks.clusters import (
    begin_cluster_update,
    check_restartable,
    check_updatable,
    set_groups,
    set_public_access,
)
from marram.cloud.eks.errors import invalid_parameter
from marram.cloud.eks.records import Cluster
from marram.cloud.eks.updates import Update, UpdateResult

AUTHENTICATION_MODES = ("CONFIG_MAP", "API_AND_CONFIG_MAP", "API")

Change = tuple[Cluster, str, dict[str, str]]
"""The cluster as it should be, the update's type, and its parameters."""


@operation(
    "eks",
    "UpdateClusterConfig",
    access=to_update_cluster,
    honours=[
        "name",
        "resourcesVpcConfig.subnetIds",
        "resourcesVpcConfig.securityGroupIds",
        "resourcesVpcConfig.endpointPublicAccess",
        "resourcesVpcConfig.endpointPrivateAccess",
        "resourcesVpcConfig.publicAccessCidrs",
        "logging",
        "accessConfig",
        "deletionProtection",
    ],
    replay=SAME_UPDATE,
    recorded=["upgradePolicy", "zonalShiftConfig"],
    defaults={
        "resourcesVpcConfig.controlPlaneEgressMode": "AWS_MANAGED",
        "controlPlaneScalingConfig.tier": "standard",
    },
)
def update_cluster_config(call: Call, request: Shape) -> Shape:
    cluster = cluster_named(call, request["name"])
    check_updatable(call.tx, cluster)
    asked = [member for member in _CHANGES if request.get(member) not in (None, {})]
    if len(asked) != 1:
        given = " and ".join(asked) or "none"
        raise invalid_parameter(f"Only one type of update can be allowed, and this has {given}.")
    changed, type, params = _CHANGES[asked[0]](call, cluster, request[asked[0]])
    if changed == cluster:
        raise invalid_parameter(f"No changes needed for the {asked[0]} provided.")
    return {"update": update_shape(call.tx, begin_cluster_update(call.tx, changed, type, params))}


@operation(
    "eks",
    "AssociateEncryptionConfig",
    access=on_cluster,
    honours=["clusterName", "encryptionConfig"],
    replay=SAME_UPDATE,
)
def associate_encryption_config(call: Call, request: Shape) -> Shape:
    cluster = cluster_named(call, request["clusterName"])
    check_updatable(call.tx, cluster)
    encryption = cluster_settings.read_encryption(call, cluster, request["encryptionConfig"])
    if encryption is None:
        raise invalid_parameter("encryptionConfig is empty.")
    if cluster.encryption:
        if cluster.encryption.key_arn != encryption.key_arn or not _rewrite_failed(call, cluster):
            message = f"{cluster.name} is already encrypted, and its key cannot change."
            raise invalid_parameter(message)
        encryption = cluster.encryption
    changed = msgspec.structs.replace(cluster, encryption=encryption)
    params = {"EncryptionConfig": json.dumps(cluster_settings.encryption_shape(encryption))}
    update = begin_cluster_update(call.tx, changed, "AssociateEncryptionConfig", params)
    return {"update": update_shape(call.tx, update)}


def _rewrite_failed(call: Call, cluster: Cluster) -> bool:
    """Then some Secrets may still be plain, and the same key may be associated again."""
    tries = call.tx.all(Update, owner=cluster.key, type="AssociateEncryptionConfig")
    return bool(tries) and call.tx.require(UpdateResult, tries[-1].id).status == "Failed"


def _network(call: Call, cluster: Cluster, config: Shape) -> Change:
    public = config.get("endpointPublicAccess", cluster.public_address is not None)
    private = config.get("endpointPrivateAccess", cluster.private_access)
    cluster_settings.check_some_endpoint(public=public, private=private)
    cidrs = cluster_network.public_cidrs(
        config.get("publicAccessCidrs") or cluster.public_access_cidrs
    )
    moved = _placed(call, cluster, config)
    changed = msgspec.structs.replace(
        set_public_access(call.tx, moved, public=public),
        private_access=private,
        public_access_cidrs=cidrs,
    )
    params = {param_name(name): json.dumps(value) for name, value in config.items()}
    return changed, "EndpointAccessUpdate" if moved == cluster else "VpcConfigUpdate", params


def _placed(call: Call, cluster: Cluster, config: Shape) -> Cluster:
    tx = call.tx
    interface = tx.require(NetworkInterface, cluster.interface_id)
    subnets = subnets_named(call, config.get("subnetIds") or cluster.subnet_ids)
    cluster_network.vpc_of(tx, subnets)
    if interface.subnet_id not in (subnet.id for subnet in subnets):
        raise invalid_parameter(
            f"subnetIds must keep {interface.subnet_id}, which has the control plane's interface."
        )
    asked = config.get("securityGroupIds", cluster.extra_group_ids)
    groups = cluster_network.extra_groups(tx, tx.require(Vpc, cluster.vpc_id), asked)
    set_groups(tx, cluster, groups)
    subnet_ids = tuple(subnet.id for subnet in subnets)
    return msgspec.structs.replace(cluster, subnet_ids=subnet_ids, extra_group_ids=groups)


def _logging(call: Call, cluster: Cluster, logging: Shape) -> Change:
    types = cluster_settings.read_logging(logging, cluster.log_types)
    if ("audit" in types) != ("audit" in cluster.log_types):
        check_restartable(call.tx, cluster)
    changed = msgspec.structs.replace(cluster, log_types=types)
    return changed, "LoggingUpdate", {"ClusterLogging": json.dumps(logging)}


def _access(call: Call, cluster: Cluster, config: Shape) -> Change:
    old, new = cluster.authentication_mode, config["authenticationMode"]
    if AUTHENTICATION_MODES.index(new) - AUTHENTICATION_MODES.index(old) not in (0, 1):
        raise invalid_parameter(
            f"Unsupported authentication mode update from {old} to {new}. It moves one step at a "
            f"time, through {', '.join(AUTHENTICATION_MODES)}."
        )
    changed = msgspec.structs.replace(cluster, authentication_mode=new)
    return changed, "AccessConfigUpdate", {"AuthenticationMode": json.dumps(new)}


def _protection(call: Call, cluster: Cluster, protected: bool) -> Change:
    changed = msgspec.structs.replace(cluster, deletion_protection=protected)
    return changed, "DeletionProtectionUpdate", {"DeletionProtection": json.dumps(protected)}


def _upgrade_policy(call: Call, cluster: Cluster, policy: Shape) -> Change:
    changed = msgspec.structs.replace(cluster, support_type=policy["supportType"])
    return changed, "UpgradePolicyUpdate", {"UpgradePolicy": json.dumps(policy)}


def _zonal_shift(call: Call, cluster: Cluster, config: Shape) -> Change:
    changed = msgspec.structs.replace(cluster, zonal_shift=config["enabled"])
    return changed, "ZonalShiftConfigUpdate", {"ZonalShiftConfig": json.dumps(config)}


_CHANGES: dict[str, Callable[..., Change]] = {
    "resourcesVpcConfig": _network,
    "logging": _logging,
    "accessConfig": _access,
    "deletionProtection": _protection,
    "upgradePolicy": _upgrade_policy,
    "zonalShiftConfig": _zonal_shift,
}
