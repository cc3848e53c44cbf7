"""When the EBS CSI controller deletes a volume, against EC2 and a stand-in for Kubernetes."""

from types import SimpleNamespace

import pytest

from marram.guest.control.aws import Aws
from marram.guest.csi.controller.context import SNAPSHOTS, Context
from marram.guest.csi.controller.ebs import Ebs
from marram.guest.csi.controller.provisioning import PROVISIONER, UNRECORDED, VOLUMES, provision
from marram.guest.csi.controller.reclaiming import reclaim
from marram.guest.csi.driver import DRIVER, ZONE_LABEL, Failure
from marram.host import volume_files, volumes
from marram.kube.events import Events
from marram.kube.objects import KubeError, path_of
from tests.support import storage
from tests.support.fake_host import run_volumes
from tests.support.volumes import ZONE


class Kube:
    def __init__(self):
        node = {"metadata": {"labels": {ZONE_LABEL: ZONE}}}
        self.objects, self.said = {"/api/v1/nodes": {"items": [node]}}, []

    async def get(self, path):
        if path not in self.objects:
            raise KubeError(path, 404)
        return self.objects[path]

    async def create(self, collection, object):
        if object["kind"] == "Event":
            self.said.append(object["message"])
        else:
            object["metadata"] |= {"uid": "v", "resourceVersion": "1"}
            self.objects[path_of(object)] = object

    async def patch(self, path, changes):
        self.objects[path]["metadata"] |= changes["metadata"]
        return self.objects[path]

    async def delete(self, path, uid):
        del self.objects[path]


@pytest.fixture
def context(cloud, tmp_path, monkeypatch):
    # So that the host learns of a full disk only when it makes a volume.
    monkeypatch.setattr(volumes, "shortage", lambda site: None)
    run_volumes(cloud, tmp_path)
    now = storage.storage_class("now", volumeBindingMode="Immediate", reclaimPolicy="Delete")
    kube, ebs = Kube(), Ebs(Aws({"ec2": cloud.client("ec2")}))
    none, classes = SimpleNamespace(objects={}), SimpleNamespace(objects={"now": now})
    return Context(kube, ebs, Events(kube, DRIVER), "dev", {}, none, none, classes, *[none] * 4)


@pytest.fixture
def claim(context):
    made = storage.claim("data", "now", volumeMode="Filesystem")
    made["metadata"] |= {"namespace": "shop", "uid": "c", "resourceVersion": "1"}
    made["metadata"]["annotations"] = {PROVISIONER: DRIVER}
    context.kube.objects[path_of(made)] = made
    return made


async def states(context):
    found = await context.ebs.volumes("tag:CSIVolumeName", "pvc-c")
    return [each["State"] for each in found if each["State"] != "deleting"]


async def test_a_volume_that_could_not_be_made_is_replaced(context, claim, monkeypatch):
    with monkeypatch.context() as full, pytest.raises(Failure, match="disk is full"):
        full.setattr(volume_files, "RESERVE_MIB", 1 << 40)
        await provision(context, claim)
    await provision(context, claim)
    assert await states(context) == ["available"]
    assert f"{VOLUMES}/pvc-c" in context.kube.objects


async def test_a_volume_that_was_bound_is_never_taken_for_a_stray(context, claim):
    await provision(context, claim)
    claim["spec"]["volumeName"] = "pvc-c"
    del context.kube.objects[f"{VOLUMES}/pvc-c"]
    await provision(context, claim)
    assert UNRECORDED not in claim["metadata"]["finalizers"]
    assert await states(context) == ["available"]


async def test_a_deleted_claims_volume_is_kept_for_a_snapshot_that_is_not_ready(context, claim):
    await provision(context, claim)
    volume = context.kube.objects[f"{VOLUMES}/pvc-c"]
    volume["status"] = {"phase": "Released"}
    snapshot = {
        "metadata": {"namespace": "shop", "name": "last"},
        "spec": {"source": {"persistentVolumeClaimName": "data"}},
        "status": {"error": {"message": "Could not connect to the endpoint URL"}},
    }
    context.kube.objects[f"{SNAPSHOTS}/namespaces/shop/volumesnapshots"] = {"items": [snapshot]}
    await reclaim(context, volume)
    assert await states(context) == ["available"]
    assert "kept until the VolumeSnapshot shop/last" in context.kube.said[-1]

    snapshot["status"] = {"readyToUse": True}
    await reclaim(context, volume)
    assert await states(context) == []
    assert path_of(volume) not in context.kube.objects
