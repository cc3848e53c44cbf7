"""A claim's data source."""

from marram.guest.csi.controller.context import SNAPSHOT_GROUP, Context, annotations_of
from marram.guest.csi.controller.sizes import GIB
from marram.guest.csi.driver import DRIVER, Failure
from marram.kube.objects import Object

MODE_MAY_CHANGE = "snapshot.storage.kubernetes.io/allow-volume-mode-change"


def is_populated_by_another(claim: Object) -> bool:
    """A source of a custom kind has a controller of its own, which makes the volume."""
    return claim["spec"].get("dataSourceRef", {}).get("apiGroup") not in (None, "", SNAPSHOT_GROUP)


def snapshot_key_in(claim: Object) -> str | None:
    source = claim["spec"].get("dataSource", {})
    if source.get("kind") != "VolumeSnapshot":
        return None
    return f"{claim['metadata']['namespace']}/{source['name']}"


def snapshot_to_restore(context: Context, claim: Object, size_gib: int) -> dict[str, str]:
    """CreateVolume's SnapshotId, or nothing for a blank volume."""
    if "dataSource" not in claim["spec"]:
        return {}
    if (key := snapshot_key_in(claim)) is None:
        raise Failure("A claim cannot be cloned. Take a VolumeSnapshot of it, and restore that.")
    if (snapshot := context.snapshots.objects.get(key)) is None:
        raise Failure(f"The VolumeSnapshot {key} does not exist.")
    bound = snapshot.get("status", {}).get("boundVolumeSnapshotContentName", "")
    content = context.contents.objects.get(bound, {})
    if not content.get("status", {}).get("readyToUse"):
        raise Failure(f"The VolumeSnapshot {key} is not ready.")
    spec, status, mode = content["spec"], content["status"], claim["spec"]["volumeMode"]
    # Whoever owns a VolumeSnapshot may write any name in its status, but cannot write the content.
    if spec["volumeSnapshotRef"].get("uid") != snapshot["metadata"]["uid"]:
        raise Failure(f"The VolumeSnapshotContent {bound} is not bound to {key}.")
    if spec["driver"] != DRIVER:
        raise Failure(f"The VolumeSnapshot {key} is of the driver {spec['driver']}.")
    if size_gib * GIB < status["restoreSize"]:
        raise Failure(f"The VolumeSnapshot {key} needs {status['restoreSize'] // GIB}Gi or more.")
    changes_mode = spec.get("sourceVolumeMode", mode) != mode
    if changes_mode and annotations_of(content).get(MODE_MAY_CHANGE) != "true":
        raise Failure(
            f"The VolumeSnapshot {key} is not of a {mode} volume. To restore it as one, annotate "
            f"{bound} with {MODE_MAY_CHANGE}=true."
        )
    return {"SnapshotId": status["snapshotHandle"]}
