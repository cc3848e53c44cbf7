"""Takes, follows and deletes the EBS snapshot of each VolumeSnapshotContent."""

from marram.guest.control.aws import Shape
from marram.guest.csi.controller import tags
from marram.guest.csi.controller.context import Context
from marram.guest.csi.controller.ebs import tagged
from marram.guest.csi.controller.sizes import GIB
from marram.guest.csi.driver import DRIVER, Failure
from marram.kube.finalizers import has_finalizer, is_deleting, set_finalizer
from marram.kube.objects import Object
from marram.reconcile.queue import SETTLED, Outcome
from marram.wire.errors import shown

PROTECTION = "snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection"
LOOK_SECONDS = 0.5


def snapshot_key_of(content: Object) -> str:
    reference = content["spec"]["volumeSnapshotRef"]
    return f"{reference['namespace']}/{reference['name']}"


async def keep_content(context: Context, content: Object) -> Outcome:
    if content["spec"]["driver"] != DRIVER:
        return SETTLED
    if is_deleting(content):
        return await _delete(context, content)
    content = await set_finalizer(context.kube, content, PROTECTION, present=True)
    if content.get("status", {}).get("readyToUse"):
        return SETTLED
    async with context.reporting("SnapshotCreationFailed", content, field="error"):
        found = await _existing(context, content)
        snapshot = found[0] if found else await _take(context, content)
        id, state = snapshot["SnapshotId"], snapshot["State"]
        if state == "error":
            raise Failure(f"The snapshot {id} failed: {snapshot.get('StateMessage')}")
        # A creationTime tells a backup tool that writes may resume, which here is only at the end.
        taken = int(snapshot["StartTime"].timestamp()) * 10**9 if state == "completed" else None
        await context.set_status(
            content,
            snapshotHandle=id,
            creationTime=taken,
            restoreSize=snapshot["VolumeSize"] * GIB,
            readyToUse=state == "completed",
            error=None,
        )
    return SETTLED if state == "completed" else Outcome(f"{id} to complete", LOOK_SECONDS)


def _name(content: Object) -> str:
    uid = content["spec"]["volumeSnapshotRef"].get("uid") or content["metadata"]["uid"]
    return f"snapshot-{uid}"


def _known_id(content: Object) -> str | None:
    places = (content["spec"]["source"], content.get("status", {}))
    return next((place["snapshotHandle"] for place in places if "snapshotHandle" in place), None)


async def _existing(context: Context, content: Object) -> list[Shape]:
    """CreateSnapshot has no token, so the tag is how one that went unrecorded is found."""
    if id := content["spec"]["source"].get("snapshotHandle"):
        return await context.ebs.snapshots("snapshot-id", id)
    found = await context.ebs.snapshots(f"tag:{tags.SNAPSHOT_NAME}", _name(content))
    return sorted(found, key=lambda snapshot: snapshot["SnapshotId"] != _known_id(content))


async def _take(context: Context, content: Object) -> Shape:
    if id := _known_id(content):
        raise Failure(f"The snapshot {shown(id)} does not exist.")
    spec, name, parameters = content["spec"], _name(content), {}
    if class_name := spec.get("volumeSnapshotClassName"):
        if class_name not in context.snapshot_classes.objects:
            raise Failure(f"The VolumeSnapshotClass {class_name} does not exist.")
        parameters = context.snapshot_classes.objects[class_name].get("parameters", {})
    for parameter in parameters:
        if not parameter.startswith(tags.PREFIX):
            raise Failure(f"The parameter {shown(parameter)} is not supported.")
    facts = {
        "VolumeSnapshotName": spec["volumeSnapshotRef"]["name"],
        "VolumeSnapshotNamespace": spec["volumeSnapshotRef"]["namespace"],
        "VolumeSnapshotContentName": content["metadata"]["name"],
    }
    all_tags = {
        **tags.cluster_tags(context.cluster_name, name),
        **context.extra_tags,
        **tags.asked_tags(parameters, facts),
        tags.SNAPSHOT_NAME: name,
        tags.MARK: "true",
    }
    return await context.ebs.call(
        "create_snapshot",
        VolumeId=spec["source"]["volumeHandle"],
        Description=f"Taken for the VolumeSnapshotContent {content['metadata']['name']}"[:255],
        TagSpecifications=tagged("snapshot", all_tags),
    )


async def _delete(context: Context, content: Object) -> Outcome:
    if not has_finalizer(content, PROTECTION):
        return SETTLED
    snapshot = context.snapshots.objects.get(snapshot_key_of(content))
    bound_uid = content["spec"]["volumeSnapshotRef"].get("uid")
    if snapshot and snapshot["metadata"]["uid"] == bound_uid and not is_deleting(snapshot):
        return Outcome("its VolumeSnapshot to be deleted")
    if content["spec"]["deletionPolicy"] == "Delete":
        async with context.reporting("SnapshotDeleteError", content, snapshot):
            for each in await _existing(context, content):
                await context.ebs.delete("delete_snapshot", SnapshotId=each["SnapshotId"])
    await set_finalizer(context.kube, content, PROTECTION, present=False)
    return SETTLED
