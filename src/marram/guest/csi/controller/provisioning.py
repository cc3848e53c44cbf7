"""Gives a claim its volume, and never two.

A volume is tagged with a name made from its claim's uid, by which any pass finds it. The claim
has a finalizer until a PersistentVolume records the volume, so one deleted meanwhile leaves none.
"""

import hashlib
from typing import Any

from marram.guest.control.aws import Shape
from marram.guest.csi.controller import tags
from marram.guest.csi.controller.context import Context, annotations_of, reference_to
from marram.guest.csi.controller.ebs import looks, tagged
from marram.guest.csi.controller.parameters import Parameters, read_parameters
from marram.guest.csi.controller.reclaiming import DELETE_FIRST
from marram.guest.csi.controller.restoring import is_populated_by_another, snapshot_to_restore
from marram.guest.csi.controller.sizes import gib_for
from marram.guest.csi.controller.zones import choose_zone
from marram.guest.csi.driver import DRIVER, ZONE_LABEL, Failure, instance_of
from marram.kube.finalizers import has_finalizer, is_deleting, set_finalizer
from marram.kube.objects import Object, manifest, path_of
from marram.wire.errors import AwsError

UNRECORDED = f"{DRIVER}/provisioning"
PROVISIONER = "volume.kubernetes.io/storage-provisioner"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
VOLUMES = "/api/v1/persistentvolumes"


async def provision(context: Context, claim: Object) -> None:
    name = f"pvc-{claim['metadata']['uid']}"
    wanted = not (claim["spec"].get("volumeName") or is_deleting(claim))
    async with context.reporting("ProvisioningFailed", claim):
        if wanted and annotations_of(claim).get(PROVISIONER) == DRIVER:
            if name not in context.volumes.objects and not is_populated_by_another(claim):
                await _make(context, claim, name)
        elif has_finalizer(claim, UNRECORDED):
            was_bound = claim["spec"].get("volumeName") == name
            if not was_bound and await context.fresh(f"{VOLUMES}/{name}") is None:
                for volume in await _named(context, name):
                    await context.ebs.delete("delete_volume", VolumeId=volume["VolumeId"])
            await set_finalizer(context.kube, claim, UNRECORDED, present=False)


async def _make(context: Context, claim: Object, name: str) -> None:
    storage_class = _class_of(context, claim)
    late = storage_class["volumeBindingMode"] == "WaitForFirstConsumer"
    if late and SELECTED_NODE not in annotations_of(claim):
        return
    _check(claim["spec"])
    size = gib_for(claim["spec"]["resources"]["requests"]["storage"])
    written = storage_class.get("parameters", {})
    parameters = read_parameters(written, size)
    if found := await _named(context, name):
        volume = found[0]
    else:
        request = parameters.request | {
            "TagSpecifications": tagged("volume", _tags(context, claim, name, written)),
            **snapshot_to_restore(context, claim, size),
            "AvailabilityZone": await _zone(context, claim, name, storage_class),
        }
        await set_finalizer(context.kube, claim, UNRECORDED, present=True)
        volume = await _create(context, request)
    await _until_available(context, volume)
    record = _persistent_volume(name, claim, storage_class, parameters, volume)
    await context.kube.create(VOLUMES, record)
    message = f"Made the volume {volume['VolumeId']} in {volume['AvailabilityZone']}, as {name}."
    await context.events.normal(claim, "ProvisioningSucceeded", message)


def _class_of(context: Context, claim: Object) -> Object:
    older = annotations_of(claim).get("volume.beta.kubernetes.io/storage-class")
    name = older or claim["spec"].get("storageClassName", "")
    if name not in context.classes.objects:
        raise Failure(f"The StorageClass {name} does not exist.")
    return context.classes.objects[name]


def _check(spec: Object) -> None:
    for field in ("selector", "volumeAttributesClassName"):
        if spec.get(field):
            raise Failure(f"A new volume for a claim with a {field} is not supported.")
    for mode in spec["accessModes"]:
        if mode not in ("ReadWriteOnce", "ReadWriteOncePod"):
            raise Failure(f"The access mode {mode} is not supported: a volume has one node.")


def _tags(context: Context, claim: Object, name: str, written: dict[str, str]) -> dict[str, str]:
    claim_name, namespace = claim["metadata"]["name"], claim["metadata"]["namespace"]
    facts = {"PVCName": claim_name, "PVCNamespace": namespace, "PVName": name}
    return {
        **tags.cluster_tags(context.cluster_name, name),
        "KubernetesCluster": context.cluster_name,
        **context.extra_tags,
        **tags.asked_tags(written, facts),
        tags.VOLUME_NAME: name,
        tags.MARK: "true",
        "kubernetes.io/created-for/pvc/name": claim_name,
        "kubernetes.io/created-for/pvc/namespace": namespace,
        "kubernetes.io/created-for/pv/name": name,
    }


async def _zone(context: Context, claim: Object, name: str, storage_class: Object) -> str:
    if (selected := annotations_of(claim).get(SELECTED_NODE)) is None:
        nodes = (await context.kube.get("/api/v1/nodes"))["items"]
        return choose_zone(name, storage_class.get("allowedTopologies", []), nodes)
    if node := await context.fresh(path_of(manifest("v1", "Node", selected))):
        return instance_of(node).zone
    await context.kube.patch(path_of(claim), {"metadata": {"annotations": {SELECTED_NODE: None}}})
    raise Failure(f"The node {selected} is gone, so the scheduler is asked for another.")


async def _named(context: Context, name: str) -> list[Shape]:
    found = await context.ebs.volumes(f"tag:{tags.VOLUME_NAME}", name)
    return [volume for volume in found if volume["State"] != "deleting"]


async def _create(context: Context, request: dict[str, Any]) -> Shape:
    # For a call that is retried, or made by two controllers, before a look-up can see its volume.
    token = repr(request)
    while True:
        token = hashlib.sha256(token.encode()).hexdigest()
        try:
            volume = await context.ebs.call("create_volume", ClientToken=token, **request)
        except AwsError as error:
            # That token's volume has been deleted.
            if error.code != "IdempotentParameterMismatch":
                raise
        else:
            if volume["State"] != "deleting":
                return volume


async def _until_available(context: Context, volume: Shape) -> None:
    id = volume["VolumeId"]
    async for _ in looks(f"the volume {id} to be created"):
        state = (await context.ebs.volume(id))["State"]
        if state in ("available", "in-use"):
            return
        if state != "creating":
            report = await context.ebs.call("describe_volume_status", VolumeIds=[id])
            causes = [each["Description"] for each in report["VolumeStatuses"][0].get("Events", ())]
            if state == "error":
                # It would stay so after the cause has gone, and the next pass makes another.
                await context.ebs.delete("delete_volume", VolumeId=id)
            raise Failure(" ".join([f"The new volume is in the state {state}.", *causes]))


def _persistent_volume(
    name: str, claim: Object, storage_class: Object, parameters: Parameters, volume: Shape
) -> Object:
    mode, policy = claim["spec"]["volumeMode"], storage_class["reclaimPolicy"]
    source = {"driver": DRIVER, "volumeHandle": volume["VolumeId"]}
    if mode == "Filesystem":
        source |= {"fsType": parameters.filesystem, "volumeAttributes": parameters.format}
    zone = {"key": ZONE_LABEL, "operator": "In", "values": [volume["AvailabilityZone"]]}
    spec = {
        "csi": source,
        "capacity": {"storage": f"{volume['Size']}Gi"},
        "accessModes": claim["spec"]["accessModes"],
        "volumeMode": mode,
        "claimRef": reference_to(claim),
        "storageClassName": storage_class["metadata"]["name"],
        "persistentVolumeReclaimPolicy": policy,
        "mountOptions": storage_class.get("mountOptions", []),
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [zone]}]}},
    }
    record = manifest("v1", "PersistentVolume", name, spec=spec)
    record["metadata"] |= {
        "annotations": {"pv.kubernetes.io/provisioned-by": DRIVER},
        "finalizers": [DELETE_FIRST] if policy == "Delete" else [],
    }
    return record
