"""Volumes and snapshots, over the host's own reconcilers: real files, and no devices."""

import os

import pytest

from marram.host import volume_files, volumes
from marram.host.site import Site
from marram.host.volume_files import volume_file
from marram.linux import sparse_files
from tests.support.cloud import refused
from tests.support.ec2 import IMAGE, instances, make_subnet, run, run_machines, tagged, wait, where
from tests.support.fake_host import run_volumes
from tests.support.iam import allow, deny, new_user, tags
from tests.support.volumes import ZONE, Disk, ended_snapshot, soon, volumes_with_id


@pytest.fixture
def ec2(cloud):
    return cloud.client("ec2")


@pytest.fixture
def host(cloud, tmp_path, monkeypatch):
    monkeypatch.setattr(volumes, "BUSY_AFTER_SECONDS", 0)
    monkeypatch.setattr(volumes, "BUSY_RECHECK_SECONDS", 0.01)
    monkeypatch.setattr(volumes, "DISK_RECHECK_SECONDS", 0.02)
    run_machines(cloud)
    return run_volumes(cloud, tmp_path)


@pytest.fixture
def subnet(ec2):
    return make_subnet(ec2, AvailabilityZone=ZONE)


@pytest.fixture
def launch(ec2, host, subnet):
    def running(**more):
        (instance,) = run(ec2, SubnetId=subnet, **more)
        return wait(ec2, "instance_running", instance["InstanceId"])["InstanceId"]

    return running


def found(ec2, filters):
    return [each["VolumeId"] for each in ec2.describe_volumes(Filters=where(filters))["Volumes"]]


def devices(ec2, instance_id):
    (instance,) = instances(ec2, InstanceIds=[instance_id])
    return {each["DeviceName"]: each["Ebs"] for each in instance["BlockDeviceMappings"]}


def test_a_volume_is_creating_until_its_host_has_made_it(cloud, ec2, tmp_path):
    request = {"AvailabilityZoneId": "use1-az2", "Size": 50, "ClientToken": "once"}
    with refused("DryRunOperation"):
        ec2.create_volume(**request, DryRun=True)
    made = ec2.create_volume(**request)
    id = made["VolumeId"]
    assert (made["AvailabilityZone"], made["VolumeType"], made["Iops"]) == (
        "us-east-1b",
        "gp2",
        150,
    )
    assert ec2.create_volume(**request)["VolumeId"] == id
    with refused("IdempotentParameterMismatch"):
        ec2.create_volume(**request | {"Size": 51})
    with refused("IncorrectState", "creating"):
        ec2.create_snapshot(VolumeId=id)
    assert found(ec2, {"status": "creating"}) == [id]

    file = volume_file(run_volumes(cloud, tmp_path).site, id)
    soon(lambda: found(ec2, {"status": "available", "size": "50"}))
    assert (file.stat().st_size, file.stat().st_blocks) == (50 << 30, 0)
    assert cloud.client("ec2", "eu-west-1").describe_volumes()["Volumes"] == []

    ec2.delete_volume(VolumeId=id)
    soon(lambda: not volumes_with_id(ec2, id))
    assert not file.exists()
    with refused("InvalidVolume.NotFound", id):
        ec2.describe_volumes(VolumeIds=[id])
    with refused("IdempotentParameterMismatch", "deleted"):
        ec2.create_volume(**request)


def test_bad_volumes_are_refused_and_change_nothing(cloud, ec2):
    before = cloud.records()
    for request, code, cause in (
        ({}, "MissingParameter", "Size or SnapshotId"),
        ({"Size": 0}, "InvalidParameterValue", "not 0"),
        ({"Size": 16_385}, "InvalidParameterValue", "not 16385"),
        ({"Size": 1, "AvailabilityZone": ""}, "MissingParameter", "AvailabilityZone"),
        ({"Size": 1, "AvailabilityZone": "us-east-1z"}, "InvalidParameterValue", "us-east-1z"),
        ({"Size": 1, "Iops": 100}, "InvalidParameterCombination", "gp2"),
        ({"Size": 4, "VolumeType": "io2"}, "InvalidParameterCombination", "Iops"),
        ({"Size": 1, "KmsKeyId": "alias/mine"}, "InvalidParameterDependency", "Encrypted"),
        ({"Size": 4, "MultiAttachEnabled": True}, "UnsupportedOperation", "MultiAttachEnabled"),
        ({"SnapshotId": "snap-0123"}, "InvalidSnapshot.NotFound", "snap-0123"),
    ):
        with refused(code, cause):
            ec2.create_volume(**{"AvailabilityZone": ZONE} | request)
    assert cloud.records() == before


def test_a_volume_has_one_instance_in_its_zone_at_a_time(ec2, host, launch):
    first, second = launch(), launch()
    disk = Disk(ec2, Size=1).attach(first, "/dev/sdf")
    assert host.plugged == {disk.id: (first, "sdf")}
    assert devices(ec2, first)["/dev/sdf"]["VolumeId"] == disk.id
    attached = {"attachment.instance-id": first, "attachment.device": "/dev/sdf"}
    assert found(ec2, attached) == [disk.id]
    with refused("VolumeInUse", first):
        disk.attach(second)
    with refused("VolumeInUse", first):
        disk.delete()
    with refused("InvalidAttachment.NotFound", second):
        disk.detach(InstanceId=second)
    with refused("InvalidVolume.ZoneMismatch", "us-east-1b"):
        Disk(ec2, Size=1, AvailabilityZone="us-east-1b").attach(first)
    other = Disk(ec2, Size=1)
    for device, cause in (("sdf", "already in use"), ("/dev/xvda", "root"), ("../sdg", "named")):
        with refused("InvalidParameterValue", cause):
            other.attach(first, device)
    with refused("IncorrectState", "available"):
        other.detach()

    host.in_use.add(disk.id)
    assert ec2.detach_volume(VolumeId=disk.id, InstanceId=first)["State"] == "detaching"
    soon(lambda: disk.attachment_states == ["busy"])
    assert disk.state == "in-use"
    disk.detach(Force=True)
    assert (host.plugged, devices(ec2, first)) == ({}, {})

    host.fault = OSError("No device is left")
    ec2.attach_volume(VolumeId=disk.id, InstanceId=second, Device="/dev/sdf")
    soon(lambda: "No device is left" in disk.problem)
    assert disk.attachment_states == ["attaching"]
    host.fault = None
    soon(lambda: disk.attachment_states == ["attached"])
    assert (host.plugged, disk.problem) == ({disk.id: (second, "sdf")}, "")


def test_a_launch_makes_volumes_that_go_with_it_unless_told_to_stay(ec2, launch):
    def mapping(device, **ebs):
        return {"DeviceName": device, "Ebs": ebs}

    in_template = [mapping("/dev/sdb", VolumeSize=2), mapping("/dev/sdc", VolumeSize=3)]
    data = {"ImageId": IMAGE, "BlockDeviceMappings": in_template}
    ec2.create_launch_template(LaunchTemplateName="data", LaunchTemplateData=data)
    id = launch(
        LaunchTemplate={"LaunchTemplateName": "data"},
        BlockDeviceMappings=[mapping("/dev/sdc", VolumeSize=4)],
        TagSpecifications=tagged("volume", team="db"),
    )
    ids = {device: ebs["VolumeId"] for device, ebs in devices(ec2, id).items()}
    assert found(ec2, {"size": "2", "tag:team": "db"}) == [ids["/dev/sdb"]]
    assert found(ec2, {"size": "4"}) == [ids["/dev/sdc"]]
    kept = [mapping("/dev/sdc", DeleteOnTermination=False)]
    ec2.modify_instance_attribute(InstanceId=id, BlockDeviceMappings=kept)
    with refused("InvalidBlockDeviceMapping", "more than one"):
        launch(BlockDeviceMappings=[mapping("/dev/sdb", VolumeSize=1), mapping("sdb")])

    ec2.terminate_instances(InstanceIds=[id])
    assert wait(ec2, "instance_terminated", id)["BlockDeviceMappings"] == []
    assert found(ec2, {"status": "in-use"}) == []
    soon(lambda: found(ec2, {}) == [ids["/dev/sdc"]])
    with refused("IncorrectState", "terminated"):
        Disk(ec2, Size=1).attach(id)


def test_a_volume_grows_and_never_shrinks(ec2, host):
    disk = Disk(ec2, Size=2)
    with refused("InvalidVolumeModification.NotFound", disk.id):
        ec2.describe_volumes_modifications(VolumeIds=[disk.id])
    with refused("InvalidParameterValue", "shrink"):
        disk.modify(Size=1)
    done = disk.modify(Size=3, VolumeType="gp3")
    assert (done["ModificationState"], done["OriginalSize"], done["TargetSize"]) == (
        "completed",
        2,
        3,
    )
    shown = disk.describe()
    assert (shown["Size"], shown["Iops"], shown["Throughput"]) == (3, 3000, 125)
    file = volume_file(host.site, disk.id)
    assert file.stat().st_size == 3 << 30

    os.truncate(file, 9 << 30)  # As after a growth whose sync failed.
    disk.modify(Iops=4000)
    assert file.stat().st_size == 9 << 30

    file.unlink()
    failed = disk.modify(Size=4)
    assert failed["ModificationState"] == "failed"
    assert "No such file" in failed["StatusMessage"]
    assert disk.describe()["Size"] == 3


def test_a_snapshot_outlives_its_volume_and_restores_its_data(ec2, host):
    disk = Disk(ec2, Size=2, Encrypted=True)
    with volume_file(host.site, disk.id).open("r+b") as file:
        file.seek(1 << 30)
        file.write(b"treasure")
    made = ec2.create_snapshot(VolumeId=disk.id, TagSpecifications=tagged("snapshot", day="one"))
    disk.delete()
    id = made["SnapshotId"]
    snapshot = ended_snapshot(ec2, id)
    assert (snapshot["State"], snapshot["Progress"]) == ("completed", "100%")
    assert 0 < snapshot["FullSnapshotSizeInBytes"] < 1 << 20
    mine = {"OwnerIds": ["self"], "Filters": where({"tag:day": "one"}), "MaxResults": 0}
    assert ec2.describe_snapshots(**mine)["Snapshots"] == [snapshot]
    assert ec2.describe_snapshots(OwnerIds=["amazon"])["Snapshots"] == []
    with refused("InvalidParameterValue", "smaller"):
        Disk(ec2, SnapshotId=id, Size=1)

    restored = ec2.create_volume(AvailabilityZone="us-east-1c", SnapshotId=id)
    ec2.delete_snapshot(SnapshotId=id)
    with refused("InvalidSnapshot.NotFound", id):
        ec2.describe_snapshots(SnapshotIds=[id])
    assert (restored["Size"], restored["Encrypted"]) == (2, True)
    soon(lambda: found(ec2, {"status": "available", "snapshot-id": id}))
    with volume_file(host.site, restored["VolumeId"]).open("rb") as file:
        file.seek(1 << 30)
        assert file.read(8) == b"treasure"
    soon(lambda: not volume_file(host.site, id).exists())


def test_a_snapshot_that_fails_says_why_and_leaves_no_file(ec2, host, launch):
    disk = Disk(ec2, Size=1).attach(launch())
    host.fault = OSError("It went on writing")
    snapshot = disk.snapshot()
    assert (snapshot["State"], snapshot["StateMessage"]) == ("error", "It went on writing")
    assert [path.stem for path in volume_files.volumes_folder(host.site).iterdir()] == [disk.id]
    with refused("IncorrectState", "error"):
        Disk(ec2, SnapshotId=snapshot["SnapshotId"])


async def test_a_copy_gives_up_before_it_fills_the_disk(tmp_path, monkeypatch):
    def others_fill_the_disk():
        monkeypatch.setattr(volume_files, "RESERVE_MIB", 1 << 40)
        return True

    site, draft = Site(tmp_path, cache=None), tmp_path / "draft"
    volume_files.require_room(site)
    volume_file(site, "vol-1").write_bytes(b"abcdef")
    draft.touch()
    monkeypatch.setattr(sparse_files, "STEP_BYTES", 2)
    with pytest.raises(OSError, match="disk is full"):
        await volume_files.copy_data(site, "vol-1", draft, others_fill_the_disk)
    assert draft.read_bytes() == b"abcd"


def test_a_volume_made_before_the_host_saw_its_disk_fill_is_an_error(ec2, monkeypatch, request):
    id = ec2.create_volume(AvailabilityZone=ZONE, Size=1)["VolumeId"]
    monkeypatch.setattr(volume_files, "RESERVE_MIB", 1 << 40)
    request.getfixturevalue("host")
    soon(lambda: found(ec2, {"status": "error"}))
    (status,) = ec2.describe_volume_status(VolumeIds=[id])["VolumeStatuses"]
    assert "disk is full" in status["Events"][0]["Description"]
    ec2.delete_volume(VolumeId=id)
    soon(lambda: not found(ec2, {}))


def test_iam_judges_volumes_by_tags_and_conditions(cloud, ec2, host, launch):
    def equals(key, value):
        return {"Condition": {"StringEquals": {key: value}}}

    statements = (
        allow(["ec2:Describe*", "ec2:CreateTags"]),
        allow("ec2:CreateVolume", "arn:aws:ec2:*:*:volume/*"),
        deny("ec2:CreateVolume", "arn:aws:ec2:*:*:volume/*", **equals("ec2:Encrypted", "false")),
        allow("ec2:*", **equals("ec2:ResourceTag/team", "db")),
    )
    user = cloud.client("ec2", credentials=new_user(cloud.client("iam"), *statements))
    with refused("UnauthorizedOperation", "ec2:CreateVolume"):
        Disk(user, Size=1)
    disk = Disk(user, Size=1, Encrypted=True, TagSpecifications=tagged("volume", team="db"))
    snapshot = ec2.create_snapshot(VolumeId=disk.id)["SnapshotId"]
    with refused("UnauthorizedOperation", f"us-east-1::snapshot/{snapshot}"):
        Disk(user, SnapshotId=snapshot)

    instance = launch()
    ec2.attach_volume(VolumeId=disk.id, InstanceId=instance, Device="/dev/sdf")
    with refused("UnauthorizedOperation", instance):
        disk.detach()
    ec2.create_tags(Resources=[instance], Tags=tags(team="db"))
    disk.detach()
