"""A node group, from its creation to its deletion."""

from marram.cloud.autoscaling.records import AutoScalingGroup
from marram.cloud.ec2.records import Instance
from marram.cloud.eks.nodes import Node
from marram.cloud.elb.records import Target
from marram.kube.objects import manifest
from tests.faults.stories.scenery import (
    GROUP,
    create_cluster,
    create_group,
    delete_group,
    kubernetes,
    public_network,
    updated,
)


async def scaling_story(world):
    eks, network = world.aws.eks, await public_network(world)
    await create_cluster(world, network, bootstrapSelfManagedAddons=False)
    async with world.workflow("create a node group"):
        await create_group(world, network, 1)
    async with world.workflow("put a node group behind a target group"):
        await _attach_target_group(world, network)
    async with world.workflow("scale a node group up"):
        await _resize(world, 2)
    async with world.workflow("label a node group"):
        labels = {"addOrUpdateLabels": {"tier": "web"}}
        await updated(world, eks.UpdateNodegroupConfig(**GROUP, labels=labels))
    put_pods(world)
    async with world.workflow("scale a node group down"):
        await _resize(world, 1)
    async with world.workflow("delete a node group"):
        await delete_group(world)


async def healing_story(world):
    network = await public_network(world)
    await create_cluster(world, network, bootstrapSelfManagedAddons=False)
    await create_group(world, network, 1)
    put_pods(world)
    async with world.workflow("replace a terminated node"):
        await _terminate_node(world, world.service.records.find(Node).instance_id)
    async with world.workflow("replace a node that died"):
        old = world.service.records.find(Node).instance_id
        world.containers.sandboxes[old].kill()
        await world.until(
            lambda tx: tx.require(Instance, old).terminated or world.containers.find(old)
        )
        # A service that did not see it die starts it again in place.
        await _terminate_node(world, old)
    async with world.workflow("start again after a power loss"):
        await world.lose_power()


def put_pods(world):
    """One on each node."""
    server = kubernetes(world)
    for node in server.all("nodes"):
        name = node["metadata"]["name"]
        spec, status = {"nodeName": name}, {"phase": "Running"}
        server.put(manifest("v1", "Pod", f"on-{name}", "shop", spec=spec, status=status))


async def has_nodes(world, count):
    await world.until(lambda tx: [node.ready for node in tx.all(Node)] == [True] * count)


async def _attach_target_group(world, network):
    made = await world.aws.elbv2.CreateTargetGroup(
        Name="web", Protocol="HTTP", Port=80, VpcId=network.vpc
    )
    await world.aws.autoscaling.AttachLoadBalancerTargetGroups(
        AutoScalingGroupName=world.service.records.find(AutoScalingGroup).name,
        TargetGroupARNs=[made["TargetGroups"][0]["TargetGroupArn"]],
    )
    await world.until(lambda tx: tx.all(Target))


async def _terminate_node(world, old):
    await world.aws.ec2.TerminateInstances(InstanceIds=[old])
    await world.until(lambda tx: not tx.find(Node, instance_id=old))
    await has_nodes(world, 1)


async def _resize(world, size):
    sizes = {"desiredSize": size}
    await updated(world, world.aws.eks.UpdateNodegroupConfig(**GROUP, scalingConfig=sizes))
    await has_nodes(world, size)
