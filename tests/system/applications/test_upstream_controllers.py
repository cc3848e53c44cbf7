"""The calls of EBS CSI driver 1.40, and those of Load Balancer Controller 2.11 that need nodes.

Each goes in its program's order, with its members, under its policy.
"""

import hashlib
from ipaddress import IPv4Address, IPv4Network

import pytest

from tests.support.cloud import refused
from tests.support.clusters import is_ready
from tests.support.installation import until
from tests.support.machines import Machine
from tests.support.upstream import (
    DRIVER_POLICY,
    filters,
    holds,
    load_balancer_controller_policy,
    session_of_a_role,
    tag_list,
)

DEVICE = "/dev/xvdaa"
OWNED = {"ebs.csi.aws.com/cluster": "true", "kubernetes.io/cluster/main": "owned"}


def as_role(marram, **policy):
    return session_of_a_role(marram.client("iam"), marram.client("sts"), **policy)


class Driver:
    def __init__(self, ec2, zone):
        self.ec2, self.zone = ec2, zone

    def request(self, name, **more):
        tags = OWNED | {"CSIVolumeName": name, "kubernetes.io/created-for/pvc/name": "data"}
        return {
            "AvailabilityZone": self.zone,
            "ClientToken": hashlib.sha256(name.encode()).hexdigest(),
            "Size": 1,
            "VolumeType": "gp3",
            "Encrypted": False,
            "MultiAttachEnabled": False,
            "TagSpecifications": [{"ResourceType": "volume", "Tags": tag_list(tags)}],
        } | more

    def create(self, name, **more):
        id = self.ec2.create_volume(**self.request(name, **more))["VolumeId"]
        until(lambda: self.volume(id)["State"] == "available")
        return id

    def volume(self, id):
        (volume,) = self.ec2.describe_volumes(VolumeIds=[id])["Volumes"]
        return volume

    def attach(self, id, instance, device=DEVICE):
        attachment = {"VolumeId": id, "InstanceId": instance, "Device": device}
        self.ec2.attach_volume(**attachment)
        until(lambda: holds(self.volume(id)["Attachments"], [attachment | {"State": "attached"}]))

    def detach(self, id, instance):
        self.ec2.detach_volume(VolumeId=id, InstanceId=instance)
        until(lambda: holds(self.volume(id), {"State": "available", "Attachments": []}))

    def snapshots(self, **request):
        return self.ec2.describe_snapshots(**request)["Snapshots"]


@pytest.fixture
def machine(marram, ec2, cluster):
    made = Machine(marram, cluster.network)
    yield made
    ec2.terminate_instances(InstanceIds=[made.id])
    made.wait("terminated")
    ec2.delete_security_group(GroupId=made.group)


@pytest.fixture
def driver(marram, machine):
    with as_role(marram, managed=DRIVER_POLICY) as keys:
        yield Driver(
            marram.client("ec2", keys), machine.describe()["Placement"]["AvailabilityZone"]
        )


def test_the_ebs_driver_takes_a_volume_through_its_life(driver, machine, cluster):
    ec2 = driver.ec2
    zones = ec2.describe_availability_zones()["AvailabilityZones"]
    assert driver.zone in [each["ZoneName"] for each in zones]
    with refused("DryRunOperation"):
        ec2.describe_availability_zones(DryRun=True)
    with refused("DryRunOperation"):
        ec2.create_volume(**driver.request("pvc-1"), DryRun=True)
    with refused("UnauthorizedOperation"):
        ec2.create_volume(AvailabilityZone=driver.zone, Size=1)
    id = driver.create("pvc-1", Iops=3000, Throughput=125)
    assert driver.create("pvc-1", Iops=3000, Throughput=125) == id
    with refused("IdempotentParameterMismatch"):
        driver.create("pvc-1", Size=2)
    named = ec2.describe_volumes(Filters=filters({"tag:CSIVolumeName": ["pvc-1", "pvc-0"]}))
    assert holds(named["Volumes"], [{"VolumeId": id, "Size": 1, "AvailabilityZone": driver.zone}])

    driver.attach(id, machine.id)
    (reservation,) = ec2.describe_instances(InstanceIds=[machine.id])["Reservations"]
    mappings = reservation["Instances"][0]["BlockDeviceMappings"]
    assert {each["DeviceName"]: each["Ebs"]["VolumeId"] for each in mappings}[DEVICE] == id
    by_id = f"/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_{id.replace('-', '')}"
    machine.sh(f"test -b {DEVICE} && printf marram | dd of={by_id} conv=fsync,nocreat")

    with refused("InvalidVolumeModification.NotFound"):
        ec2.describe_volumes_modifications(VolumeIds=[id])
    change = ec2.modify_volume(VolumeId=id, Size=2, Iops=3000)["VolumeModification"]
    assert change["TargetSize"] == 2

    def grown():
        latest = ec2.describe_volumes_modifications(VolumeIds=[id])["VolumesModifications"][-1]
        return latest["ModificationState"] in ("optimizing", "completed")

    until(grown)
    assert driver.volume(id)["Size"] == 2
    assert int(machine.sh(f"blockdev --getsize64 {DEVICE}")) == 2 << 30

    by_name = filters({"tag:CSIVolumeSnapshotName": ["snapshot-1"]})
    assert driver.snapshots(Filters=by_name) == []
    tags = tag_list(OWNED | {"CSIVolumeSnapshotName": "snapshot-1"})
    started = ec2.create_snapshot(
        VolumeId=id,
        Description=f"Created by AWS EBS CSI driver for volume {id}",
        TagSpecifications=[{"ResourceType": "snapshot", "Tags": tags}],
    )
    snapshot = started["SnapshotId"]
    done = {key: started[key] for key in ("SnapshotId", "VolumeId", "StartTime")}
    done |= {"State": "completed", "VolumeSize": 2}
    until(lambda: holds(driver.snapshots(SnapshotIds=[snapshot]), [done]))
    assert holds(driver.snapshots(Filters=by_name), [done])
    assert holds(driver.snapshots(Filters=filters({"volume-id": [id]}), MaxResults=5), [done])

    copy = driver.create("pvc-2", SnapshotId=snapshot, Size=2)
    assert driver.volume(copy)["SnapshotId"] == snapshot
    with refused("InvalidParameterValue", "already in use"):
        driver.attach(copy, machine.id)
    driver.attach(copy, machine.id, "/dev/xvdab")
    assert machine.sh("head -c 6 /dev/xvdab") == "marram"
    with refused("InvalidAttachment.NotFound"):
        ec2.detach_volume(VolumeId=id, InstanceId=cluster.instances("blue")[0]["InstanceId"])
    ec2.delete_tags(Resources=[id], Tags=[{"Key": "kubernetes.io/created-for/pvc/name"}])
    for each in (id, copy):
        driver.detach(each, machine.id)
        with refused("IncorrectState"):
            driver.detach(each, machine.id)
        ec2.delete_volume(VolumeId=each)
    ec2.delete_snapshot(SnapshotId=snapshot, DryRun=False)

    until(lambda: not ec2.describe_volumes(Filters=filters({"volume-id": [id]}))["Volumes"])
    with refused("InvalidVolume.NotFound"):
        driver.volume(id)
    with refused("InvalidVolume.NotFound"):
        driver.detach(id, machine.id)
    until(lambda: not driver.snapshots(Filters=by_name))
    with refused("InvalidSnapshot.NotFound"):
        driver.create("pvc-3", SnapshotId=snapshot, Size=2)


def test_the_load_balancer_controller_finds_each_pods_interface_and_its_group(marram, cluster):
    nodes = {node["metadata"]["name"]: node["spec"]["providerID"] for node in cluster.nodes()}
    mark = {f"tag:kubernetes.io/cluster/{cluster.name}": ["owned", "shared"]}
    in_vpc = {"vpc-id": [cluster.network.vpc]}

    def dns_pods():
        pods = cluster.get("pods", "--namespace=kube-system", "--selector=k8s-app=kube-dns")[
            "items"
        ]
        return [pod for pod in pods if is_ready(pod) and pod["spec"]["nodeName"] in nodes]

    with as_role(marram, document=load_balancer_controller_policy()) as keys:
        ec2 = marram.client("ec2", keys)
        groups = ec2.describe_security_groups(Filters=filters(mark | in_vpc))["SecurityGroups"]
        for pod in until(dns_pods):
            id, address = nodes[pod["spec"]["nodeName"]].rpartition("/")[2], pod["status"]["podIP"]
            (reservation,) = ec2.describe_instances(InstanceIds=[id])["Reservations"]
            (interface,) = reservation["Instances"][0]["NetworkInterfaces"]
            assert interface["Attachment"]["DeviceIndex"] == 0
            held = [each["PrivateIpAddress"] for each in interface["PrivateIpAddresses"]]
            blocks = held + [each["Ipv4Prefix"] for each in interface.get("Ipv4Prefixes", ())]
            assert any(IPv4Address(address) in IPv4Network(each) for each in blocks)
            its_groups = {each["GroupId"] for each in interface["Groups"]}
            assert len(its_groups & {each["GroupId"] for each in groups}) == 1
            # How it finds a pod that is on its node's network.
            wanted = filters(in_vpc | {"addresses.private-ip-address": [pod["status"]["hostIP"]]})
            found = ec2.describe_network_interfaces(Filters=wanted)["NetworkInterfaces"]
            assert holds(found, [{key: interface[key] for key in ("NetworkInterfaceId", "Groups")}])
