"""Instances, volumes, NAT gateways and load balancers, with no cluster."""

from datetime import timedelta

from marram.cloud.ec2.records import Instance, NatGateway, NatGatewayStatus, Vpc
from marram.cloud.ec2.volume_records import FullDisk, Snapshot, SnapshotStatus, Volume, VolumeStatus
from marram.cloud.ec2.volumes import modification_state
from marram.cloud.elb.observed import BalancerStatus, TargetHealth
from marram.cloud.elb.records import LoadBalancer, Target
from marram.cloud.idempotency import Receipt
from marram.host.volume_files import volume_file
from tests.faults.stories.scenery import instance_is, public_network, run_instance
from tests.support.elb import forward


async def instances_story(world):
    ec2, network = world.aws.ec2, await public_network(world)
    await ec2.ModifySubnetAttribute(
        SubnetId=network.subnets[0], MapPublicIpOnLaunch={"Value": True}
    )
    async with world.workflow("run an instance"):
        id = await run_instance(world, network.subnets[0])
    async with world.workflow("reboot an instance"):
        await ec2.RebootInstances(InstanceIds=[id])
    async with world.workflow("start a machine that died"):
        world.containers.sandboxes[id].kill()
    async with world.workflow("reboot a machine once a full disk has room"):
        world.free_bytes, free = 0, world.free_bytes
        world.containers.read_only.add(id)
        await world.until(lambda tx: tx.all(FullDisk))
        world.free_bytes = free
        await world.until(lambda tx: not (tx.all(FullDisk) or world.containers.read_only))
    async with world.workflow("stop an instance"):
        await ec2.StopInstances(InstanceIds=[id])
        await instance_is(world, id, "stopped")
    async with world.workflow("start an instance"):
        await ec2.StartInstances(InstanceIds=[id])
        await instance_is(world, id, "running")
    async with world.workflow("terminate an instance"):
        await ec2.TerminateInstances(InstanceIds=[id])
        await instance_is(world, id, "terminated")
    async with world.workflow("forget an instance"):
        await world.restart_after(timedelta(days=2))
        await world.until(lambda tx: not tx.all(Instance) and not tx.all(Receipt))


async def volumes_story(world):
    ec2, network = world.aws.ec2, await public_network(world)
    first, second = [await run_instance(world, network.subnets[0]) for _ in range(2)]
    async with world.workflow("create and attach a volume"):
        volume = await create_volume(world, Size=1)
        await attach(world, volume, first)
    write_to(world, volume, b"rows")
    async with world.workflow("grow a volume"):
        await _grow(world, volume)
    async with world.workflow("snapshot a volume"):
        snapshot = await _take_snapshot(world, volume)
    async with world.workflow("move a volume"):
        await ec2.DetachVolume(VolumeId=volume)
        await world.until(lambda tx: tx.require(Volume, volume).attachment is None)
        await attach(world, volume, second)
    async with world.workflow("restore a volume"):
        await create_volume(world, SnapshotId=snapshot)
        await ec2.DeleteSnapshot(SnapshotId=snapshot)
        await world.until(lambda tx: not tx.all(Snapshot))
    async with world.workflow("delete a volume after its instance"):
        await ec2.TerminateInstances(InstanceIds=[second])
        await world.until(lambda tx: tx.require(Volume, volume).attachment is None)
        await ec2.DeleteVolume(VolumeId=volume)


async def nat_gateways_story(world):
    ec2, network = world.aws.ec2, await public_network(world)
    async with world.workflow("create a NAT gateway"):
        address = (await ec2.AllocateAddress())["AllocationId"]
        made = await ec2.CreateNatGateway(SubnetId=network.subnets[0], AllocationId=address)
        await world.until(lambda tx: tx.all(NatGatewayStatus))
    async with world.workflow("delete a NAT gateway and its VPC"):
        await ec2.DeleteNatGateway(NatGatewayId=made["NatGateway"]["NatGatewayId"])
        await world.until(lambda tx: tx.find(NatGateway).deleted)
        await ec2.ReleaseAddress(AllocationId=address)
        await ec2.DetachInternetGateway(InternetGatewayId=network.gateway, VpcId=network.vpc)
        for subnet in network.subnets:
            await ec2.DeleteSubnet(SubnetId=subnet)
        await ec2.DeleteVpc(VpcId=network.vpc)
        await world.until(lambda tx: not tx.get(Vpc, network.vpc))


async def load_balancers_story(world):
    elb, network = world.aws.elbv2, await public_network(world)
    targets = [{"Id": await run_instance(world, network.subnets[0])}]
    made = await elb.CreateTargetGroup(Name="web", Protocol="HTTP", Port=80, VpcId=network.vpc)
    group = made["TargetGroups"][0]["TargetGroupArn"]
    async with world.workflow("create a load balancer"):
        made = await elb.CreateLoadBalancer(Name="web", Subnets=network.subnets)
        arn = made["LoadBalancers"][0]["LoadBalancerArn"]
        actions = forward(group)
        await elb.CreateListener(
            LoadBalancerArn=arn, Protocol="HTTP", Port=80, DefaultActions=actions
        )
        await elb.RegisterTargets(TargetGroupArn=group, Targets=targets)
        await world.until(lambda tx: tx.find(BalancerStatus, active=True) and tx.all(TargetHealth))
    async with world.workflow("start a load balancer that died"):
        world.containers.sandboxes[f"elb-{world.service.records.find(LoadBalancer).id}"].kill()
    async with world.workflow("drain a target"):
        delay = [{"Key": "deregistration_delay.timeout_seconds", "Value": "3"}]
        await elb.ModifyTargetGroupAttributes(TargetGroupArn=group, Attributes=delay)
        await elb.DeregisterTargets(TargetGroupArn=group, Targets=targets)
        await world.until(lambda tx: not tx.all(Target))
    async with world.workflow("delete a load balancer"):
        await elb.DeleteLoadBalancer(LoadBalancerArn=arn)
        await world.until(lambda tx: not tx.all(LoadBalancer))


async def create_volume(world, **source):
    """As on AWS, one that cannot be made ends in `error`, and its user asks for another."""
    while True:
        made = await world.aws.ec2.CreateVolume(AvailabilityZone="us-east-1a", **source)
        if await _outcome(world, VolumeStatus, made["VolumeId"], "creating") != "error":
            return made["VolumeId"]
        await world.aws.ec2.DeleteVolume(VolumeId=made["VolumeId"])


async def attach(world, volume, instance):
    await world.aws.ec2.AttachVolume(VolumeId=volume, InstanceId=instance, Device="/dev/sdf")
    await world.until(lambda tx: tx.require(VolumeStatus, volume).attachment == "attached")


def write_to(world, volume, data):
    with volume_file(world.site, volume).open("r+b") as file:
        file.write(data)


async def _grow(world, volume):
    def state(tx):
        return modification_state(tx, tx.require(Volume, volume))

    while state(world.service.records) != "completed":
        await world.aws.ec2.ModifyVolume(VolumeId=volume, Size=2)
        await world.until(lambda tx: state(tx) != "modifying")
        if state(tx := world.service.records) == "failed":
            world.accept_failure(tx.require(VolumeStatus, volume), lasting=False)


async def _take_snapshot(world, volume):
    while True:
        id = (await world.aws.ec2.CreateSnapshot(VolumeId=volume))["SnapshotId"]
        if await _outcome(world, SnapshotStatus, id, "pending") != "error":
            return id
        await world.aws.ec2.DeleteSnapshot(SnapshotId=id)


async def _outcome(world, kind, id, undecided):
    await world.until(lambda tx: (status := tx.get(kind, id)) and status.state != undecided)
    if (status := world.service.records.require(kind, id)).state == "error":
        world.accept_failure(status, lasting=False)
    return status.state
