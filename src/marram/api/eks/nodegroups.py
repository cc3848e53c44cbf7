"""Managed node groups."""

import uuid
from collections.abc import Iterator

import msgspec

from marram.api.eks.lookup import (
    check_name,
    cluster_named,
    find_nodegroup,
    nodegroup_named,
    role_trusting,
    still_there,
    subnets_named,
)
from marram.api.eks.nodegroup_config import (
    DEFAULT_SIZES,
    read_image,
    read_sizes,
    read_taints,
    read_update_config,
)
from marram.api.eks.nodegroup_launch import (
    DEFAULT_INSTANCE_TYPE,
    read_launch,
    read_remote_access,
    read_source,
    to_launch_from,
)
from marram.api.eks.nodegroup_shapes import nodegroup_shape
from marram.api.eks.nodegroup_updates import NAMES
from marram.api.eks.permissions import on_cluster, on_nodegroup, to_create_nodegroup
from marram.api.eks.tags import merged_tags
from marram.api.operation import Access, Call, Replay, Shape, operation
from marram.cloud.ec2.drivers import driver_for
from marram.cloud.ec2.records import RootVolume
from marram.cloud.eks.errors import as_invalid_parameter, invalid_parameter
from marram.cloud.eks.node_config import check_labels
from marram.cloud.eks.nodegroups import (
    CUSTOM,
    JOIN_PATIENCE,
    LAUNCH_TAG,
    WITH_CLUSTER,
    Nodegroup,
    SourceTemplate,
    UpdateConfig,
    add_nodegroup,
)
from marram.cloud.eks.records import Cluster, cluster_status
from marram.cloud.eks.stopping import require_running
from marram.cloud.gpus import offered_type
from marram.cloud.record import now
from marram.wire.errors import AwsError

MAX_NAME_LENGTH = 63
MAX_INSTANCE_TYPES = 20
DEFAULT_AMI_TYPE = "AL2023_x86_64_STANDARD"
AMI_TYPES = (
    DEFAULT_AMI_TYPE,
    "AL2023_x86_64_NVIDIA",
    "AL2023_x86_64_NEURON",
    "AL2_x86_64",
    "AL2_x86_64_GPU",
)


def _created(call: Call, request: Shape, arn: str) -> Shape:
    group = still_there(call.tx.find(Nodegroup, arn=arn), "node group")
    return {"nodegroup": nodegroup_shape(call.tx, group)}


def _to_create(call: Call, request: Shape) -> Iterator[Access]:
    yield from to_create_nodegroup(call, request)
    yield from to_launch_from(call, request)


@operation(
    "eks",
    "CreateNodegroup",
    access=_to_create,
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
        "launchTemplate",
        "diskSize",
        "remoteAccess",
        "updateConfig",
        "nodeRepairConfig.enabled",
    ],
    recorded=["capacityType"],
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
    source, data = _read_template(call, request)
    group = _draft(call, cluster, request, source, data)
    spec = read_launch(call, cluster, group, data)
    driver_for(call.tx, call.account, spec.tags | group.tags, "InvalidRequestException")
    group = msgspec.structs.replace(group, user_data=spec.user_data)
    check_labels(group.labels)
    sizes = read_sizes(request.get("scalingConfig", {}), DEFAULT_SIZES)
    state = cluster_status(call.tx, cluster).state
    if _launches_early(group) and state == "CREATING" and not cluster.deleting:
        group = msgspec.structs.replace(group, deadline=cluster.deadline + JOIN_PATIENCE)
    elif cluster.deleting or state != "ACTIVE":
        message = f"Cluster '{cluster.name}' is not in ACTIVE status"
        raise AwsError("InvalidRequestException", message)
    require_running(call.tx, cluster)
    add_nodegroup(call.tx, cluster, group, role, sizes, spec)
    return {"nodegroup": nodegroup_shape(call.tx, group)}


@operation("eks", "DescribeNodegroup", access=on_nodegroup, honours=NAMES)
def describe_nodegroup(call: Call, request: Shape) -> Shape:
    return {"nodegroup": nodegroup_shape(call.tx, _named(call, request))}


@operation("eks", "ListNodegroups", access=on_cluster, honours=["clusterName"])
def list_nodegroups(call: Call, request: Shape) -> Shape:
    cluster = cluster_named(call, request["clusterName"])
    return {"nodegroups": [group.name for group in call.tx.all(Nodegroup, cluster_id=cluster.id)]}


@operation("eks", "DeleteNodegroup", access=on_nodegroup, honours=NAMES)
def delete_nodegroup(call: Call, request: Shape) -> Shape:
    return {
        "nodegroup": nodegroup_shape(call.tx, call.tx.update(_named(call, request), deleting=True))
    }


def _named(call: Call, request: Shape) -> Nodegroup:
    return nodegroup_named(call, request["clusterName"], request["nodegroupName"])


def _launches_early(group: Nodegroup) -> bool:
    value = group.tags.get(LAUNCH_TAG)
    if value not in (None, WITH_CLUSTER):
        raise invalid_parameter(f"The tag {LAUNCH_TAG} may only be {WITH_CLUSTER}, not {value!r}.")
    return value is not None


def _read_template(call: Call, request: Shape) -> tuple[SourceTemplate | None, Shape]:
    if not request.get("launchTemplate"):
        return None, {}
    for member in ("diskSize", "remoteAccess"):
        if request.get(member):
            raise invalid_parameter(f"With a launchTemplate, {member} must be set in the template.")
    return read_source(call, request["launchTemplate"])


def _draft(
    call: Call, cluster: Cluster, request: Shape, source: SourceTemplate | None, data: Shape
) -> Nodegroup:
    image_id = data.get("ImageId")
    image = read_image(call, cluster, request, data)
    ami_type = request.get("amiType", CUSTOM if image_id else DEFAULT_AMI_TYPE)
    if ami_type not in (*AMI_TYPES, CUSTOM):
        raise invalid_parameter(
            f"Marram has no image for the amiType {ami_type}. Use one of {', '.join(AMI_TYPES)}."
        )
    default_types = [] if data.get("InstanceType") else [DEFAULT_INSTANCE_TYPE]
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
        version=image.minor,
        release_version=image_id or image.release_version,
        ami_type=ami_type,
        capacity_type=request.get("capacityType", "ON_DEMAND"),
        role_arn=request["nodeRole"],
        subnet_ids=_subnet_ids(call, cluster, request["subnets"]),
        instance_types=_instance_types(call, request.get("instanceTypes") or default_types),
        labels=request.get("labels", {}),
        taints=read_taints(request.get("taints", [])),
        repairs=request.get("nodeRepairConfig", {}).get("enabled", True),
        source=source,
        disk_size=None if source else request.get("diskSize", RootVolume().size_gib),
        remote_access=read_remote_access(call, cluster, request.get("remoteAccess", {})),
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


def _instance_types(call: Call, names: list[str]) -> tuple[str, ...]:
    if len(names) > MAX_INSTANCE_TYPES:
        raise invalid_parameter(
            f"A node group may have {MAX_INSTANCE_TYPES} instance types, not {len(names)}."
        )
    with as_invalid_parameter():
        return tuple(offered_type(call.tx, name).name for name in names)
