"""Changes to a node group: in place, or by replacing its nodes."""

import json
from collections.abc import Iterator

from msgspec.structs import replace

from marram.api.eks.lookup import nodegroup_named
from marram.api.eks.nodegroup_config import (
    changed_labels,
    changed_taints,
    read_image,
    read_sizes,
    read_update_config,
)
from marram.api.eks.nodegroup_launch import read_launch, read_source, to_launch_from
from marram.api.eks.nodegroup_shapes import state_of
from marram.api.eks.permissions import on_nodegroup
from marram.api.eks.updates import SAME_UPDATE, param_name, update_shape
from marram.api.operation import Access, Call, Shape, operation
from marram.cloud.autoscaling.records import AutoScalingGroup
from marram.cloud.autoscaling.scaling import current_spec, instances_of, resize
from marram.cloud.eks.errors import invalid_parameter
from marram.cloud.eks.nodegroups import (
    CUSTOM,
    JOIN_PATIENCE,
    ROUND_PATIENCE,
    Nodegroup,
    SourceTemplate,
    remark,
    replace_nodes,
    set_pace,
)
from marram.cloud.eks.records import Cluster
from marram.cloud.eks.stopping import require_running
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
        "updateConfig",
        "nodeRepairConfig.enabled",
    ],
    replay=SAME_UPDATE,
)
def update_config(call: Call, request: Shape) -> Shape:
    tx, group = call.tx, nodegroup_named(call, request["clusterName"], request["nodegroupName"])
    scaling, pace = request.get("scalingConfig", {}), request.get("updateConfig", {})
    marks = request.get("labels", {}) | request.get("taints", {})
    params = {param_name(name): str(value) for name, value in (scaling | pace).items()}
    params |= {_PARAMS[name]: json.dumps(value) for name, value in marks.items() if value}
    repairs = request.get("nodeRepairConfig", {}).get("enabled")
    if repairs is not None:
        params["NodeRepairEnabled"] = json.dumps(repairs)
    if not params:
        raise invalid_parameter(
            "There is nothing to update: give scalingConfig, labels, taints, updateConfig or "
            "nodeRepairConfig."
        )
    _require_state(call, group, "ACTIVE", "UPDATING", "DEGRADED")
    auto_scaling = tx.require(AutoScalingGroup, group.id)
    sizes = read_sizes(scaling, auto_scaling.sizes)
    if scaling:
        resize(tx, auto_scaling, sizes)
    changed = tx.update(
        group,
        labels=changed_labels(group.labels, marks),
        taints=changed_taints(group.taints, marks),
        update_config=read_update_config(pace, group.update_config),
        repairs=group.repairs if repairs is None else repairs,
        modified=now(),
    )
    set_pace(tx, changed)
    if changed.marks != group.marks:
        remark(tx, changed)
    drains = len(instances_of(tx, auto_scaling)) > sizes.desired
    patience = ROUND_PATIENCE if drains else JOIN_PATIENCE
    update = begin_update(tx, group, "ConfigUpdate", params, patience)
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
    source, data = _next_template(call, group, request.get("launchTemplate"))
    if data is None and group.ami_type == CUSTOM:
        # Only its template can name another image.
        data = {"ImageId": group.release_version}
    image = read_image(call, cluster, request, data or {}, group.version)
    changed = replace(
        group,
        version=image.minor,
        release_version=image.id if group.ami_type == CUSTOM else image.release_version,
        source=source,
    )
    if changed != group or group.mixed:
        if data is not None and source != group.source:
            spec = read_launch(call, cluster, changed, data)
            changed = replace(changed, user_data=spec.user_data)
        else:
            spec = replace(
                current_spec(tx, tx.require(AutoScalingGroup, group.id)), image_id=image.id
            )
        replace_nodes(tx, changed, spec)
    tx.update(tx.require(Nodegroup, group.id), forced=request.get("force", False), modified=now())
    params = {"Version": changed.version, "ReleaseVersion": changed.release_version}
    if source and request.get("launchTemplate"):
        params |= {"LaunchTemplateName": source.name, "LaunchTemplateVersion": str(source.version)}
    update = begin_update(tx, group, "VersionUpdate", params, JOIN_PATIENCE)
    return {"update": update_shape(tx, update)}


def _next_template(
    call: Call, group: Nodegroup, named: Shape | None
) -> tuple[SourceTemplate | None, Shape | None]:
    """A group has its own copy of its template, so it needs the data only of one that is named."""
    if not named:
        return group.source, None
    source, data = read_source(call, named)
    if group.source is None or group.source.id != source.id:
        raise invalid_parameter(
            f"Nodegroup {group.name} was not made from the launch template {source.id}, "
            "and only a template's version can change."
        )
    return source, data


def _require_state(call: Call, group: Nodegroup, *states: str) -> None:
    require_running(call.tx, call.tx.require(Cluster, group.cluster_id))
    if (state := state_of(call.tx, group)) not in states:
        message = f"Nodegroup {group.name} cannot be updated, as it is {state}."
        raise AwsError("ResourceInUseException", message)
