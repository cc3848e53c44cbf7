"""Upgrades a cluster by one minor version, or rolls it back."""

from datetime import timedelta

from marram.api.eks.lookup import cached_release, cluster_named, known_release
from marram.api.eks.permissions import to_update_cluster
from marram.api.eks.updates import SAME_UPDATE, update_shape
from marram.api.operation import Call, Shape, operation
from marram.cloud.eks.clusters import check_restartable, check_updatable
from marram.cloud.eks.errors import invalid_parameter
from marram.cloud.eks.upgrades import (
    ROLLBACK_PATIENCE,
    begin_version_change,
    check_step,
    is_rollback,
)

TIMEOUT_MINUTES = range(120, 10080 + 1)


@operation(
    "eks",
    "UpdateClusterVersion",
    access=to_update_cluster,
    honours=["name", "version", "force", "rollbackConfig"],
    replay=SAME_UPDATE,
)
def update_cluster_version(call: Call, request: Shape) -> Shape:
    tx, cluster = call.tx, cluster_named(call, request["name"])
    target = known_release(request["version"]).minor
    check_updatable(tx, cluster)
    check_step(tx, cluster, target)
    cached_release(call, target)
    minutes = request.get("rollbackConfig", {}).get("timeoutMinutes")
    if minutes is not None and not is_rollback(cluster, target):
        raise invalid_parameter(
            f"rollbackConfig is for a rollback, and {cluster.version} to {target} is an upgrade."
        )
    if minutes is not None and minutes not in TIMEOUT_MINUTES:
        raise invalid_parameter(
            f"rollbackConfig.timeoutMinutes is {minutes}, and must be from "
            f"{TIMEOUT_MINUTES[0]} to {TIMEOUT_MINUTES[-1]}."
        )
    check_restartable(tx, cluster)
    patience = timedelta(minutes=minutes) if minutes else ROLLBACK_PATIENCE
    force = request.get("force", False)
    update = begin_version_change(tx, cluster, target, force=force, rollback_patience=patience)
    return {"update": update_shape(tx, update)}
