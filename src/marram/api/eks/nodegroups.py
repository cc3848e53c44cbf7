"""Managed node groups."""

import uuid

from marram.api.eks.health import health_shape
from marram.api.eks.lookup import (
    cached_release,
    check_name,
    cluster_named,
    find_nodegroup,
    nodegroup_named,
    role_trusting,
    still_there,
    subnets_named,
)
from marram.api.eks.nodegroup_config import DEFAULT_SIZES, read_sizes, read_update_config
from marram.api.eks.permissions import on_cluster, on_nodegroup, to_create_nodegroup
from marram.api.eks.tags import merged_tags
from marram.api.eks.updates import update_shape
from marram.api.operation import Call, Replay, Shape, operation
from marram.cloud.autoscaling.records import AutoScalingGroup
from marram.cloud.ec2.instance_types import instance_type_named
from marram.cloud.eks.errors import as_invalid_parameter, invalid_parameter
from marram.cloud.eks.node_config import Taint, check_labels, check_taints
from marram.cloud.eks.nodegroups import (
    JOIN_PATIENCE,
    Nodegroup,
    NodegroupStatus,
    UpdateConfig,
    add_nodegroup,
)
from marram.cloud.eks.records import Cluster, ClusterStatus
from marram.cloud.eks.updates import Update, begin_update, updates_in_progress
from marram.cloud.record import now
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError, shown

MAX_NAME_LENGTH = 63
MAX_INSTANCE_TYPES = 20
DEFAULT_INSTANCE_TYPE = "t3.medium"
DEFAULT_AMI_TYPE = "AL2023_x86_64_STANDARD"
AMI_TYPES = (
    DEFAULT_AMI_TYPE,
    "AL2023_x86_64_NVIDIA",
    "AL2023_x86_64_NEURON",
    "AL2_x86_64",
    "AL2_x86_64_GPU",
)
NAMES = ["clusterName", "nodegroupName"]


def _created(call: Call, request: Shape, arn: str) -> Shape:
    group = still_there(call.tx.find(Nodegroup, arn=arn), "node group")
    return {"nodegroup": _shape(call.tx, group)}


def _updated(call: Call, request: Shape, id: str) -> Shape:
    return {"update": update_shape(call.tx, still_there(call.tx.get(Update, id), "update"))}


@operation(
    "eks",
    "CreateNodegroup",
    access=to_create_nodegroup,
    honours=[
        *NAMES,
        "nodeRole",
        "subnets",
        "scalingConfig",
        "instanceTypes",
        "amiType",
        "version",
        "releaseVersion",
        "labels",
        "taints",
        "tags",
    ],
    recorded=["capacityType", "updateConfig"],
    defaults={"diskSize": 20},
    replay=Replay(lambda result: result["nodegroup"]["nodegroupArn"], _created),
)
def create_nodegroup(call: Call, request: Shape) -> Shape:
    cluster, name = cluster_named(call, request["clusterName"]), request["nodegroupName"]
    check_name("node group", name, MAX_NAME_LENGTH)
    if not name[-1].isalnum():
        raise invalid_parameter(
            f"The node group name {name} must end with a letter or a digit, to be a label's value."
        )
    if find_nodegroup(call, cluster.name, name):
        message = f"NodeGroup already exists with name {name} and cluster name {cluster.name}"
        raise AwsError("ResourceInUseException", message)
    role = role_trusting(call, request["nodeRole"], "ec2.amazonaws.com")
    group = _draft(call, cluster, request)
    check_labels(group.labels)
    check_taints(group.taints)
    sizes = read_sizes(request.get("scalingConfig", {}), DEFAULT_SIZES)
    status = call.tx.get(ClusterStatus, cluster.id)
    if cluster.deleting or status is None or status.state != "ACTIVE":
        message = f"Cluster '{cluster.name}' is not in ACTIVE status"
        raise AwsError("InvalidRequestException", message)
    add_nodegroup(call.tx, cluster, group, role, sizes)
    return {"nodegroup": _shape(call.tx, group)}


@operation("eks", "DescribeNodegroup", access=on_nodegroup, honours=NAMES)
def describe_nodegroup(call: Call, request: Shape) -> Shape:
    return {"nodegroup": _shape(call.tx, _named(call, request))}


@operation("eks", "ListNodegroups", access=on_cluster, honours=["clusterName"])
def list_nodegroups(call: Call, request: Shape) -> Shape:
    cluster = cluster_named(call, request["clusterName"])
    return {"nodegroups": [group.name for group in call.tx.all(Nodegroup, cluster_id=cluster.id)]}


@operation("eks", "DeleteNodegroup", access=on_nodegroup, honours=NAMES)
def delete_nodegroup(call: Call, request: Shape) -> Shape:
    return {"nodegroup": _shape(call.tx, call.tx.update(_named(call, request), deleting=True))}


@operation(
    "eks",
    "UpdateNodegroupConfig",
    access=on_nodegroup,
    honours=[*NAMES, "scalingConfig"],
    recorded=["updateConfig"],
    replay=Replay(lambda result: result["update"]["id"], _updated),
)
def update_nodegroup_config(call: Call, request: Shape) -> Shape:
    tx, group = call.tx, _named(call, request)
    scaling, pace = request.get("scalingConfig", {}), request.get("updateConfig", {})
    if not scaling and not pace:
        raise invalid_parameter("There is nothing to update: give scalingConfig or updateConfig.")
    if (state := _state(tx, group)) not in ("ACTIVE", "UPDATING", "DEGRADED"):
        message = f"Nodegroup {group.name} cannot be updated, as it is {state}."
        raise AwsError("ResourceInUseException", message)
    auto_scaling = tx.require(AutoScalingGroup, group.id)
    tx.update(auto_scaling, sizes=read_sizes(scaling, auto_scaling.sizes))
    tx.update(group, update_config=read_update_config(pace, group.update_config), modified=now())
    params = {name[0].upper() + name[1:]: str(value) for name, value in (scaling | pace).items()}
    update = begin_update(tx, group, "ConfigUpdate", params, JOIN_PATIENCE)
    return {"update": update_shape(tx, update)}


def _named(call: Call, request: Shape) -> Nodegroup:
    return nodegroup_named(call, request["clusterName"], request["nodegroupName"])


def _draft(call: Call, cluster: Cluster, request: Shape) -> Nodegroup:
    release = cached_release(call, cluster.version)
    for member, only in ("version", release.minor), ("releaseVersion", release.release_version):
        if (request.get(member) or only) != only:
            raise invalid_parameter(
                f"The {member} {shown(request[member])} does not go with cluster {cluster.name}, "
                f"whose nodes have {only}."
            )
    ami_type = request.get("amiType", DEFAULT_AMI_TYPE)
    if ami_type not in AMI_TYPES:
        raise invalid_parameter(
            f"Marram has no image for the amiType {ami_type}. Use one of {', '.join(AMI_TYPES)}."
        )
    created = now()
    return Nodegroup(
        id=str(uuid.uuid4()),
        account=call.account,
        region=call.region,
        created=created,
        modified=created,
        deadline=created + JOIN_PATIENCE,
        tags=merged_tags({}, request.get("tags", {})),
        cluster_id=cluster.id,
        cluster_name=cluster.name,
        name=request["nodegroupName"],
        version=release.minor,
        release_version=release.release_version,
        ami_type=ami_type,
        capacity_type=request.get("capacityType", "ON_DEMAND"),
        role_arn=request["nodeRole"],
        subnet_ids=_subnet_ids(call, cluster, request["subnets"]),
        instance_types=_instance_types(request.get("instanceTypes") or [DEFAULT_INSTANCE_TYPE]),
        labels=request.get("labels", {}),
        taints=tuple(
            Taint(key=each.get("key", ""), value=each.get("value"), effect=each.get("effect", ""))
            for each in request.get("taints", [])
        ),
        update_config=read_update_config(
            request.get("updateConfig", {}), UpdateConfig(max_unavailable=1)
        ),
    )


def _subnet_ids(call: Call, cluster: Cluster, ids: list[str]) -> tuple[str, ...]:
    subnets = subnets_named(call, ids)
    for subnet in subnets:
        if subnet.vpc_id != cluster.vpc_id:
            raise invalid_parameter(
                f"Subnet {subnet.id} is in {subnet.vpc_id}, but the cluster is in {cluster.vpc_id}."
            )
    return tuple(subnet.id for subnet in subnets)


def _instance_types(names: list[str]) -> tuple[str, ...]:
    if len(names) > MAX_INSTANCE_TYPES:
        raise invalid_parameter(
            f"A node group may have {MAX_INSTANCE_TYPES} instance types, not {len(names)}."
        )
    with as_invalid_parameter():
        return tuple(instance_type_named(name).name for name in names)


def _status(tx: Transaction, group: Nodegroup) -> NodegroupStatus:
    return tx.get(NodegroupStatus, group.id) or NodegroupStatus(id=group.id)


def _state(tx: Transaction, group: Nodegroup) -> str:
    if group.deleting:
        return "DELETING"
    return "UPDATING" if updates_in_progress(tx, group) else _status(tx, group).state


def _shape(tx: Transaction, group: Nodegroup) -> Shape:
    shape: Shape = {
        "nodegroupName": group.name,
        "nodegroupArn": group.arn,
        "clusterName": group.cluster_name,
        "version": group.version,
        "releaseVersion": group.release_version,
        "createdAt": group.created,
        "modifiedAt": group.modified,
        "status": _state(tx, group),
        "health": health_shape(() if group.deleting else _status(tx, group).issues),
        "capacityType": group.capacity_type,
        "instanceTypes": list(group.instance_types),
        "subnets": list(group.subnet_ids),
        "amiType": group.ami_type,
        "nodeRole": group.role_arn,
        "labels": group.labels,
        "taints": [{"key": t.key, "value": t.value, "effect": t.effect} for t in group.taints],
        "updateConfig": {
            "maxUnavailable": group.update_config.max_unavailable,
            "maxUnavailablePercentage": group.update_config.max_unavailable_percentage,
            "updateStrategy": group.update_config.strategy,
        },
        "tags": group.tags,
    }
    # It is missing only in the last moments of a deletion.
    if auto_scaling := tx.get(AutoScalingGroup, group.id):
        sizes = auto_scaling.sizes
        shape["resources"] = {"autoScalingGroups": [{"name": auto_scaling.name}]}
        shape["scalingConfig"] = {
            "minSize": sizes.minimum,
            "maxSize": sizes.maximum,
            "desiredSize": sizes.desired,
        }
    return shape
