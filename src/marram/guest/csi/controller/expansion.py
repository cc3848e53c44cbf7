"""Grows a claim's volume. The kubelet then has the filesystem grown, and ends the resize."""

from marram.guest.csi.controller.context import Context, timestamp
from marram.guest.csi.controller.ebs import Ebs, looks
from marram.guest.csi.controller.sizes import gib_for
from marram.guest.csi.driver import Failure, volume_id_in
from marram.kube.objects import Object, path_of

RESIZING, AWAITS_NODE = "Resizing", "FileSystemResizePending"


async def expand(context: Context, claim: Object) -> None:
    status, asked = claim["status"], claim["spec"]["resources"]["requests"]["storage"]
    if (id := _bound_volume_id(context, claim)) is None:
        return
    wanted = gib_for(asked)
    begun = any(each["type"] == RESIZING for each in status.get("conditions", ()))
    if wanted <= gib_for(status["capacity"]["storage"]) and not begun:
        return
    async with context.reporting("VolumeResizeFailed", claim):
        volume = await context.kube.get(f"/api/v1/persistentvolumes/{claim['spec']['volumeName']}")
        if gib_for(volume["spec"]["capacity"]["storage"]) < wanted:
            if not begun:
                claim = await _mark(context, claim, asked, RESIZING, "ControllerResizeInProgress")
            grown = {"storage": f"{await _grow(context.ebs, id, wanted)}Gi"}
            volume = await context.kube.patch(path_of(volume), {"spec": {"capacity": grown}})
        elif not begun:
            return
        size = volume["spec"]["capacity"]["storage"]
        if claim["spec"]["volumeMode"] == "Block" or status["capacity"]["storage"] == size:
            await _mark(context, claim, asked, None, None, capacity={"storage": size})
            await context.events.normal(claim, "VolumeResizeSuccessful", f"{id} has {size}.")
        else:
            await _mark(context, claim, asked, AWAITS_NODE, "NodeResizePending")
            message = f"{id} has {size}. Its filesystem grows on the node that mounts it."
            await context.events.normal(claim, "FileSystemResizeRequired", message)


async def refuse_attributes(context: Context, claim: Object) -> None:
    if claim["spec"].get("volumeAttributesClassName") and _bound_volume_id(context, claim):
        message = "A volumeAttributesClassName is not supported. Use `aws ec2 modify-volume`."
        await context.events.warn(claim, "VolumeModifyFailed", message)


def _bound_volume_id(context: Context, claim: Object) -> str | None:
    volume = context.volumes.objects.get(claim["spec"].get("volumeName", ""))
    return volume_id_in(volume["spec"]) if volume and claim["status"]["phase"] == "Bound" else None


async def _grow(ebs: Ebs, id: str, wanted: int) -> int:
    """The volume's size, once its device has it."""
    asked = False
    async for _ in looks(f"the volume {id} to grow to {wanted} GiB"):
        changes = await ebs.modifications(id)
        latest = max(changes, key=lambda change: change["StartTime"], default={})
        if latest.get("ModificationState") in ("modifying", "optimizing"):
            continue
        if (size := int((await ebs.volume(id))["Size"])) >= wanted:
            break
        if asked:
            raise Failure(f"The volume {id} did not grow: {latest.get('StatusMessage')}")
        await ebs.call("modify_volume", VolumeId=id, Size=wanted)
        asked = True
    return size


async def _mark(
    context: Context,
    claim: Object,
    asked: str,
    condition: str | None,
    stage: str | None,
    **more: Object,
) -> Object:
    """Before Kubernetes 1.32 the API server keeps only the condition, which then suffices."""
    present = claim["status"].get("conditions", ())
    conditions = [each for each in present if "Resiz" not in each["type"]]
    if condition:
        conditions.append({"type": condition, "status": "True", "lastTransitionTime": timestamp()})
    return await context.set_status(
        claim,
        conditions=conditions,
        allocatedResources={"storage": asked},
        allocatedResourceStatuses={"storage": stage} if stage else None,
        **more,
    )
