"""What stories make first, and what they wait for."""

import json
from dataclasses import dataclass

from marram.cloud.ec2.instances import instance_state
from marram.cloud.ec2.records import Instance
from marram.cloud.eks.nodegroups import Nodegroup, NodegroupStatus
from marram.cloud.eks.records import Cluster, ClusterStatus, Member
from marram.cloud.eks.updates import UpdateResult
from tests.support.ec2 import IMAGE

CLUSTER = "demo"
GROUP = {"clusterName": CLUSTER, "nodegroupName": "workers"}


@dataclass
class Network:
    vpc: str
    subnets: list[str]
    gateway: str


async def public_network(world):
    ec2 = world.aws.ec2
    vpc = (await ec2.CreateVpc(CidrBlock="10.0.0.0/16"))["Vpc"]["VpcId"]
    gateway = (await ec2.CreateInternetGateway())["InternetGateway"]["InternetGatewayId"]
    await ec2.AttachInternetGateway(InternetGatewayId=gateway, VpcId=vpc)
    tables = await ec2.DescribeRouteTables(Filters=[{"Name": "vpc-id", "Values": [vpc]}])
    table = tables["RouteTables"][0]["RouteTableId"]
    await ec2.CreateRoute(RouteTableId=table, DestinationCidrBlock="0.0.0.0/0", GatewayId=gateway)
    subnets = []
    for index, zone in enumerate(("us-east-1a", "us-east-1b")):
        made = await ec2.CreateSubnet(
            VpcId=vpc, CidrBlock=f"10.0.{index}.0/24", AvailabilityZone=zone
        )
        subnets.append(made["Subnet"]["SubnetId"])
    return Network(vpc, subnets, gateway)


async def service_role(world, service):
    trust = {
        "Effect": "Allow",
        "Principal": {"Service": f"{service}.amazonaws.com"},
        "Action": ["sts:AssumeRole", "sts:TagSession"],
    }
    document = json.dumps({"Version": "2012-10-17", "Statement": [trust]})
    made = await world.aws.iam.CreateRole(RoleName=service, AssumeRolePolicyDocument=document)
    return made["Role"]["Arn"]


async def run_instance(world, subnet, **more):
    made = await world.aws.ec2.RunInstances(
        ImageId=IMAGE, InstanceType="t3.small", MinCount=1, MaxCount=1, SubnetId=subnet, **more
    )
    id = made["Instances"][0]["InstanceId"]
    await instance_is(world, id, "running")
    return id


async def instance_is(world, id, state):
    await world.until(lambda tx: instance_state(tx, tx.require(Instance, id)) == state)


async def create_cluster(world, network, **more):
    role = await service_role(world, "eks")
    config = {"subnetIds": network.subnets}
    await world.aws.eks.CreateCluster(name=CLUSTER, roleArn=role, resourcesVpcConfig=config, **more)
    await world.until(lambda tx: tx.find(ClusterStatus, state="ACTIVE"))


async def delete_cluster(world):
    await world.aws.eks.DeleteCluster(name=CLUSTER)
    await world.until(lambda tx: not tx.all(Cluster))


async def create_group(world, network, size):
    await world.aws.eks.CreateNodegroup(
        **GROUP,
        nodeRole=await service_role(world, "ec2"),
        subnets=network.subnets[:1],
        scalingConfig={"minSize": 0, "maxSize": 4, "desiredSize": size},
    )
    await world.until(lambda tx: tx.find(NodegroupStatus, state="ACTIVE"))


async def delete_group(world):
    await world.aws.eks.DeleteNodegroup(**GROUP)
    await world.until(lambda tx: not tx.all(Nodegroup))


async def updated(world, call):
    result = await outcome_of(world, call)
    assert result.status == "Successful", result


async def outcome_of(world, call):
    id = (await call)["update"]["id"]
    return await world.until(lambda tx: tx.get(UpdateResult, id))


def kubernetes(world):
    return world.guests.api_servers[world.service.records.find(Member).id]
