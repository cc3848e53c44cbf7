"""Changes to a node group: in place, or by replacing its nodes."""

import json
from collections.abc import Iterator

from marram.api.eks.lookup import nodegroup_named
from marram.api.eks.nodegroup_config import (
    changed_labels,
    changed_taints,
    check_release,
    read_sizes,
    read_update_config,
)
from marram.api.eks.nodegroup_launch import read_launch, read_source, to_launch_from
from marram.api.eks.nodegroup_shapes import state_of
from marram.api.eks.permissions import on_nodegroup
from marram.api.eks.updates import SAME_UPDATE, update_shape
from marram.api.operation import Access, Call, Shape, operation
from marram.cloud.autoscaling.records import AutoScalingGroup
from marram.cloud.eks.errors import invalid_parameter
from marram.cloud.eks.nodegroups import (
    CUSTOM,
    DRAIN_PATIENCE,
    JOIN_PATIENCE,
    Nodegroup,
    remark,
    replace_nodes,
)
from marram.cloud.eks.records import Cluster
from marram.cloud.eks.updates import begin_update
from marram.cloud.record import now
from marram.wire.errors import AwsError

NAMES = ["clusterName", "nodegroupName"]
_PARAMS = {
    "addOrUpdateLabels": "LabelsToAdd",
    "removeLabels": "LabelsToRemove",
    "addOrUpdateTaints": "TaintsToAdd",
    "removeTaints": "TaintsToRemove",
}


@operation(
    "eks",
    "UpdateNodegroupConfig",
    access=on_nodegroup,
    honours=[
        *NAMES,
        "scalingConfig",
        "labels",
        "taints",
        "updateConfig.maxUnavailable",
        "updateConfig.maxUnavailablePercentage",
    ],
    recorded=["updateConfig.updateStrategy"],
    replay=SAME_UPDATE,
)
def update_config(call: Call, request: Shape) -> Shape:
    tx, group = call.tx, nodegroup_named(call, request["clusterName"], request["nodegroupName"])
    scaling, pace = request.get("scalingConfig", {}), request.get("updateConfig", {})
    marks = request.get("labels", {}) | request.get("taints", {})
    params = {name[0].upper() + name[1:]: str(value) for name, value in (scaling | pace).items()}
    params |= {_PARAMS[name]: json.dumps(value) for name, value in marks.items() if value}
    if not params:
        raise invalid_parameter(
            "There is nothing to update: give scalingConfig, labels, taints or updateConfig."
        )
    _require_state(call, group, "ACTIVE", "UPDATING", "DEGRADED")
    auto_scaling = tx.require(AutoScalingGroup, group.id)
    tx.update(auto_scaling, sizes=read_sizes(scaling, auto_scaling.sizes))
    changed = tx.update(
        group,
        labels=changed_labels(group.labels, marks),
        taints=changed_taints(group.taints, marks),
        update_config=read_update_config(pace, group.update_config),
        modified=now(),
    )
    if changed.marks != group.marks:
        remark(tx, changed)
    update = begin_update(tx, group, "ConfigUpdate", params, JOIN_PATIENCE)
    return {"update": update_shape(tx, update)}


def _to_update_version(call: Call, request: Shape) -> Iterator[Access]:
    yield from on_nodegroup(call, request)
    yield from to_launch_from(call, request)


@operation(
    "eks",
    "UpdateNodegroupVersion",
    access=_to_update_version,
    honours=[*NAMES, "launchTemplate", "version", "releaseVersion", "force"],
    replay=SAME_UPDATE,
)
def update_version(call: Call, request: Shape) -> Shape:
    tx, group = call.tx, nodegroup_named(call, request["clusterName"], request["nodegroupName"])
    _require_state(call, group, "ACTIVE", "DEGRADED")
    cluster = tx.require(Cluster, group.cluster_id)
    check_release(call, cluster, request, custom=group.ami_type == CUSTOM)
    params = {"Version": group.version, "ReleaseVersion": group.release_version}
    if named := request.get("launchTemplate"):
        source, data = read_source(call, named)
        if group.source is None or group.source.id != source.id:
            raise invalid_parameter(
                f"Nodegroup {group.name} was not made from the launch template {source.id}, "
                "and only a template's version can change."
            )
        if source != group.source:
            spec = read_launch(call, cluster, group, data)
            release = data.get("ImageId") or group.release_version
            group = tx.update(
                group,
                source=source,
                release_version=release,
                user_data=spec.user_data,
                modified=now(),
            )
            replace_nodes(tx, group, spec)
        params = {"LaunchTemplateName": source.name, "LaunchTemplateVersion": str(source.version)}
    tx.update(group, forced=request.get("force", False))
    size = tx.require(AutoScalingGroup, group.id).sizes.desired
    patience = DRAIN_PATIENCE + JOIN_PATIENCE * (size // group.update_config.nodes_at_once(size))
    update = begin_update(tx, group, "VersionUpdate", params, patience)
    return {"update": update_shape(tx, update)}


def _require_state(call: Call, group: Nodegroup, *states: str) -> None:
    if (state := state_of(call.tx, group)) not in states:
        message = f"Nodegroup {group.name} cannot be updated, as it is {state}."
        raise AwsError("ResourceInUseException", message)
