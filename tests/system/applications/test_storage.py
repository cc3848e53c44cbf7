"""Claims get real volumes from the built-in EBS CSI driver, and keep real data on them."""

import json
import os
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest

from marram.kube.objects import manifest
from tests.support.clusters import BUSYBOX, is_ready, name_of, where
from tests.support.installation import until
from tests.support.storage import DRIVER, SNAPSHOTS, claim, pod_with, storage_class

NAMESPACE = "storage"
ZONE = "topology.kubernetes.io/zone"
CONTROLLER = ("--namespace=kube-system", "--selector=app=ebs-csi-controller")
FILL = "head -c 3000000 /dev/urandom >{0}; sync {0}; sha256sum <{0}"
GIB = 1024**3
NOW = {"volumeBindingMode": "Immediate"}


class Storage:
    """A namespace, used with a token, since an IAM login costs a run of `aws` each time."""

    def __init__(self, cluster, ec2):
        self.cluster, self.ec2 = cluster, ec2
        account = manifest("v1", "ServiceAccount", "admin", NAMESPACE)
        cluster.apply(manifest("v1", "Namespace", NAMESPACE), account)
        binding = ("--clusterrole=cluster-admin", f"--serviceaccount={NAMESPACE}:admin")
        cluster.kubectl("create", "clusterrolebinding", NAMESPACE, *binding)
        self._token = cluster.kubectl("create", "token", "admin", "-n", NAMESPACE).strip()
        nodes = self.get("nodes")["items"]
        self.zones = {name_of(node): node["metadata"]["labels"][ZONE] for node in nodes}
        self.instances = {name_of(n): n["spec"]["providerID"].rpartition("/")[2] for n in nodes}
        self.here, self.neighbour = next(
            (one, other)
            for one in self.zones
            for other in self.zones
            if one != other and self.zones[one] == self.zones[other]
        )

    def kubectl(self, *arguments, **options):
        login = (f"--token={self._token}", f"--namespace={NAMESPACE}")
        return self.cluster.kubectl(*login, *arguments, **options)

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "--output=json"))

    def create(self, *objects):
        for each in objects:
            each["metadata"].setdefault("labels", {})["test"] = NAMESPACE
        listing = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        self.kubectl("create", "--validate=false", "--filename=-", input=listing)

    def delete(self, *names):
        self.kubectl("delete", "--timeout=120s", *names)

    def patch(self, name, changes, *flags):
        self.kubectl("patch", name, "--type=merge", f"--patch={json.dumps(changes)}", *flags)

    def start(self, pod, *others):
        self.create(*others, pod)
        until(lambda: is_ready(self.get("pod", name_of(pod))))

    def run(self, pod, script, **options):
        return self.kubectl("exec", pod, "--", "sh", "-ec", script, **options)

    def size_of(self, pod, path):
        blocks, size = self.run(pod, f"stat -f -c '%b %S' {path}").split()
        return round(int(blocks) * int(size) / GIB)

    def grow(self, name, size):
        self.patch(f"pvc/{name}", {"spec": {"resources": {"requests": {"storage": size}}}})

    def capacity(self, name):
        return self.get("pvc", name)["status"].get("capacity", {}).get("storage")

    def warnings(self, name):
        selector = f"--field-selector=involvedObject.name={name},type=Warning"
        return "\n".join(each["message"] for each in self.get("events", selector)["items"])

    def volumes(self, name="*"):
        filters = [
            *where("tag:kubernetes.io/created-for/pvc/namespace", NAMESPACE),
            *where("tag:kubernetes.io/created-for/pvc/name", name),
        ]
        return self.ec2.describe_volumes(Filters=filters)["Volumes"]

    def holders(self, name):
        (volume,) = self.volumes(name)
        return [each["InstanceId"] for each in volume["Attachments"]]

    def clear(self):
        self.delete("pods,volumesnapshots,pvc", "--all")
        self.delete("storageclasses,volumesnapshotclasses,pv", f"--selector=test={NAMESPACE}")
        until(lambda: not self.volumes())


@pytest.fixture(scope="module")
def namespace(cluster, ec2, ebs_driver):
    made = Storage(cluster, ec2)
    yield made
    cluster.kubectl("delete", f"clusterrolebinding/{NAMESPACE}", f"ns/{NAMESPACE}", "--wait=false")


@pytest.fixture
def storage(namespace):
    yield namespace
    namespace.clear()


def tags_of(resource):
    return {tag["Key"]: tag["Value"] for tag in resource["Tags"]}


def snapshot_of(name, class_name="snapshots", **source):
    spec = {"source": source, "volumeSnapshotClassName": class_name}
    return manifest(SNAPSHOTS, "VolumeSnapshot", name, spec=spec)


def snapshot_class(**parameters):
    body = {"driver": DRIVER, "deletionPolicy": "Delete", "parameters": parameters}
    return manifest(SNAPSHOTS, "VolumeSnapshotClass", "snapshots", **body)


def restored(name, snapshot, storage_class, size):
    source = {"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": snapshot}
    return claim(name, storage_class, size, dataSource=source)


def test_data_follows_a_pod_to_another_node_and_the_volume_goes_with_its_claim(storage):
    parameters = {"Type": "io2", "iopsPerGB": "200", "tagSpecification_1": "of={{ .PVCName }}"}
    user = {"runAsUser": 1000, "fsGroup": 2000}
    storage.start(
        pod_with("first", storage.here, mounts=["data", "old"], securityContext=user),
        storage_class("tuned", parameters, mountOptions=["noatime"]),
        claim("data", "tuned", "3500Mi"),
        claim("old", "gp2"),
    )
    checksum = storage.run("first", FILL.format("/data/file"))
    assert storage.run("first", "stat -c %g /data/file") == "2000\n"
    assert "ext4 rw,noatime" in storage.run("first", "grep ' /data ' /proc/mounts")
    (volume,), (old,) = storage.volumes("data"), storage.volumes("old")
    assert (volume["Size"], volume["VolumeType"], volume["Iops"]) == (4, "io2", 800)
    assert (old["VolumeType"], volume["AvailabilityZone"]) == ("gp2", storage.zones[storage.here])
    expected = {f"kubernetes.io/cluster/{storage.cluster.name}": "owned", "of": "data", "a": "$b"}
    assert expected.items() <= tags_of(volume).items()

    storage.create(pod_with("second", storage.neighbour, mounts=["data"]))
    until(lambda: "Multi-Attach" in storage.warnings("second"))
    assert storage.holders("data") == [storage.instances[storage.here]]
    storage.delete("pod/first")
    until(lambda: is_ready(storage.get("pod/second")))
    assert storage.run("second", "sha256sum </data/file") == checksum
    assert storage.holders("data") == [storage.instances[storage.neighbour]]

    storage.delete("pod/second", "pvc/data")
    until(lambda: not storage.volumes("data"))
    until(lambda: tags_of(volume)["CSIVolumeName"] not in storage.kubectl("get", "pv"))
    assert storage.volumes("old")


def test_ext4_and_xfs_are_grown_snapshotted_and_restored(storage, ec2):
    kinds = ["ext4", "xfs"]
    storage.start(
        pod_with("writer", storage.here, mounts=kinds),
        snapshot_class(tagSpecification_1="of={{ .VolumeSnapshotName | toUpper }}"),
        *(storage_class(kind, {"csi.storage.k8s.io/fstype": kind}) for kind in kinds),
        *(claim(kind, kind) for kind in kinds),
    )
    assert " xfs " in storage.run("writer", "grep ' /xfs ' /proc/mounts")
    sums = {kind: storage.run("writer", FILL.format(f"/{kind}/file")) for kind in kinds}
    storage.create(*(snapshot_of(kind, persistentVolumeClaimName=kind) for kind in kinds))
    storage.kubectl(
        "wait", "vs", "--all", "--for=jsonpath={.status.readyToUse}=true", "--timeout=120s"
    )
    storage.run("writer", "echo later | tee /ext4/file /xfs/file")
    ours = where("tag:of", "EXT4", "XFS")
    assert len(ec2.describe_snapshots(Filters=ours)["Snapshots"]) == 2

    for kind in kinds:
        storage.grow(kind, "2Gi")
    storage.start(
        pod_with("reader", storage.here, mounts=[f"{kind}-copy" for kind in kinds]),
        *(restored(f"{kind}-copy", kind, kind, "3Gi") for kind in kinds),
    )
    for kind in kinds:
        assert storage.run("reader", f"sha256sum </{kind}-copy/file") == sums[kind]
        assert storage.size_of("reader", f"/{kind}-copy") == 3

    # A kubelet looks for grown volumes when their pod changes, and otherwise once a minute.
    until(lambda: {each["Size"] for kind in kinds for each in storage.volumes(kind)} == {2})

    def settled_while_mounted():
        storage.kubectl("annotate", "--overwrite", "pod/writer", f"poke={os.urandom(4).hex()}")
        deferred = "will grow when its pod is next replaced" in storage.warnings("ext4")
        return storage.capacity("xfs") == "2Gi" and (deferred or storage.capacity("ext4") == "2Gi")

    until(settled_while_mounted)
    assert storage.size_of("writer", "/xfs") == 2
    storage.delete("pod/writer", "vs/ext4", "vs/xfs")
    assert ec2.describe_snapshots(Filters=ours)["Snapshots"] == []
    storage.start(pod_with("next", storage.here, mounts=["ext4"]))
    until(lambda: storage.capacity("ext4") == "2Gi")
    assert (storage.size_of("next", "/ext4"), storage.run("next", "cat /ext4/file")) == (
        2,
        "later\n",
    )


def test_a_raw_device_is_grown_retained_and_never_formatted(storage, ec2):
    storage.start(
        pod_with("writer", storage.here, devices=["raw"]),
        storage_class("kept", reclaimPolicy="Retain"),
        claim("raw", "kept", volumeMode="Block"),
    )
    storage.run("writer", "echo precious | dd of=/dev/raw bs=4096 seek=100 conv=fsync")
    storage.grow("raw", "2Gi")
    until(lambda: storage.capacity("raw") == "2Gi")
    assert int(storage.run("writer", "blockdev --getsize64 /dev/raw")) == 2 * GIB
    (volume,) = storage.volumes("raw")
    name = tags_of(volume)["CSIVolumeName"]
    storage.delete("pod/writer", "pvc/raw")
    until(lambda: storage.get("pv", name)["status"]["phase"] == "Released")
    storage.delete(f"pv/{name}")

    def static(name, mode):
        spec = {
            "csi": {"driver": DRIVER, "volumeHandle": volume["VolumeId"]},
            "capacity": {"storage": "2Gi"},
            "accessModes": ["ReadWriteOnce"],
            "volumeMode": mode,
        }
        storage.create(manifest("v1", "PersistentVolume", name, spec=spec))
        # A claim that comes before its volume is not looked at again for 15 s.
        until(lambda: storage.get("pv", name)["status"]["phase"] == "Available")
        return claim(name, "", volumeName=name, volumeMode=mode)

    until(lambda: not storage.holders("raw"))
    storage.create(
        static("files", "Filesystem"), pod_with("mistaken", storage.here, mounts=["files"])
    )
    until(lambda: "holds data that is not a filesystem" in storage.warnings("files"))
    storage.delete("pod/mistaken", "pvc/files", "pv/files")
    until(lambda: not storage.holders("raw"))
    storage.start(
        pod_with("reader", storage.neighbour, devices=["again"]), static("again", "Block")
    )
    assert storage.run("reader", "dd if=/dev/again bs=4096 skip=100 count=1")[:9] == "precious\n"
    storage.patch("pv/again", {"spec": {"persistentVolumeReclaimPolicy": "Delete"}})


def test_each_bad_claim_is_told_why_while_the_others_bind_in_their_zones(storage):
    def only_in(zone):
        terms = [{"matchLabelExpressions": [{"key": f"topology.{DRIVER}/zone", "values": [zone]}]}]
        return storage_class(zone, allowedTopologies=terms, **NOW)

    zones = ["us-east-1a", "us-east-1b", "us-east-1c"]
    clone = {"kind": "PersistentVolumeClaim", "name": zones[0]}
    bad = {
        "'colour' is not supported": claim("unknown", "odd"),
        "floppy": claim("refused", "floppy"),
        "ReadWriteMany is not supported": claim("shared", zones[0], accessModes=["ReadWriteMany"]),
        "cannot be cloned": claim("clone", zones[0], dataSource=clone),
        "storage/none does not exist": restored("orphan", "none", zones[0], "1Gi"),
        "claim none does not exist": snapshot_of("nothing", persistentVolumeClaimName="none"),
    }
    storage.create(
        storage_class("odd", {"colour": "red"}, **NOW),
        storage_class("floppy", {"type": "floppy"}, **NOW),
        *map(only_in, zones),
        *bad.values(),
        *(claim(zone, zone) for zone in zones),
    )
    for cause, each in bad.items():
        until(lambda cause=cause, each=each: cause in storage.warnings(name_of(each)))
    until(lambda: all(map(storage.capacity, zones)))
    assert [storage.volumes(zone)[0]["AvailabilityZone"] for zone in zones] == zones
    assert len(storage.volumes()) == len(zones)


@contextmanager
def unable_to_record_volumes(storage):
    """Holds the controller between CreateVolume and the PersistentVolume."""
    role = "clusterrole/eks:ebs-csi-controller"
    rules = storage.get(role)["rules"]
    on_volumes, *others = rules
    fewer = [on_volumes | {"verbs": ["get", "list", "watch"]}, *others]
    storage.patch(role, {"rules": fewer})
    account = "--as=system:serviceaccount:kube-system:ebs-csi-controller-sa"
    until(lambda: storage.kubectl("auth", "can-i", "create", "pv", account, check=False).returncode)
    try:
        yield
    finally:
        storage.patch(role, {"rules": rules})


def test_a_controller_killed_while_provisioning_leaves_one_volume_and_rewrites_nothing(storage):
    def versions():
        name = storage.get("pvc/settled")["spec"]["volumeName"]
        objects = storage.get("pvc/settled", f"pv/{name}")["items"]
        return [each["metadata"]["resourceVersion"] for each in objects]

    def is_done(name):
        finalizers = storage.get("pvc", name)["metadata"]["finalizers"]
        return storage.capacity(name) and f"{DRIVER}/provisioning" not in finalizers

    storage.create(storage_class("now", **NOW), claim("settled", "now"))
    until(lambda: is_done("settled"))
    before = versions()
    with unable_to_record_volumes(storage):
        storage.create(claim("wanted", "now"), claim("abandoned", "now"))
        until(lambda: len(storage.volumes()) == 3)
        (made,) = storage.volumes("wanted")
        (pod,) = storage.get("pods", *CONTROLLER)["items"]
        (pid,) = (
            pid
            for pid in storage.cluster.marram.processes(storage.instances[pod["spec"]["nodeName"]])
            if b"marram.guest.csi.controller" in command_of(pid)
        )
        os.kill(pid, signal.SIGKILL)
        storage.kubectl("delete", "pvc/abandoned", "--wait=false")
    until(lambda: is_done("wanted") and not storage.volumes("abandoned"))
    assert [each["VolumeId"] for each in storage.volumes("wanted")] == [made["VolumeId"]]
    assert versions() == before


def command_of(pid):
    try:
        return Path(f"/proc/{pid}/cmdline").read_bytes()
    except OSError:
        return b""


@pytest.mark.slow
def test_the_controller_stands_down_while_the_upstream_one_runs(storage):
    def said(words):
        return words in storage.kubectl("logs", *CONTROLLER, "--tail=-1")

    labels = {"app": "upstream"}
    container = {"name": "ebs-plugin", "image": BUSYBOX, "command": ["sleep", "9999"]}
    pod = {"containers": [container], "terminationGracePeriodSeconds": 0}
    template = {"metadata": {"labels": labels}, "spec": pod}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    storage.create(manifest("apps/v1", "Deployment", "upstream", spec=spec))
    try:
        until(lambda: said("standing down"))
        storage.create(storage_class("now", **NOW), claim("theirs", "now"))
        until(lambda: "ExternalProvisioning" in storage.kubectl("events", "--for=pvc/theirs"))
        assert storage.volumes() == []
    finally:
        storage.delete("deployment/upstream")
    until(lambda: storage.capacity("theirs"))


@pytest.mark.slow
def test_the_kubelet_reports_a_volumes_usage(storage):
    def usage():
        path = f"/api/v1/nodes/{storage.here}/proxy/stats/summary"
        pods = json.loads(storage.kubectl("get", "--raw", path))["pods"]
        usages = (each for pod in pods for each in pod.get("volume", ()))
        return next((each for each in usages if each["name"] == "measured"), None)

    storage.start(pod_with("measured", storage.here, mounts=["measured"]), claim("measured"))
    found = until(usage, 300)
    assert 0 < found["usedBytes"] < found["availableBytes"] < found["capacityBytes"] < GIB
    assert found["inodesUsed"] + found["inodesFree"] == found["inodes"]
