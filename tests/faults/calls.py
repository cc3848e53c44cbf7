"""The calls that the state machine chooses among. Most name what exists, and some what is gone."""

from marram.cloud.ec2.records import (
    ElasticIp,
    ElasticIpAssociation,
    Instance,
    InternetGateway,
    NatGateway,
    NetworkInterface,
    SecurityGroup,
    Subnet,
    Vpc,
)
from marram.cloud.ec2.volume_records import Snapshot, Volume
from marram.cloud.eks.records import Cluster
from marram.cloud.elb.records import LoadBalancer, TargetGroup
from marram.cloud.iam.records import Role
from tests.support.ec2 import IMAGE
from tests.support.elb import forward

STALE_SHARE = 0.1
CALLS = []


class Choices:
    def __init__(self, random, seen, tx):
        self._random, self._seen, self._tx = random, seen, tx

    def one(self, *values):
        return self._random.choice(values)

    def id(self, kind, field="id"):
        stale = self._random.random() < STALE_SHARE
        records = list(self._seen[kind].values()) if stale else self._tx.all(kind)
        return getattr(self.one(*records), field) if records else "absent"

    def subnets(self):
        vpc = self.id(Subnet, "vpc_id")
        return list({each.zone: each.id for each in self._tx.all(Subnet, vpc_id=vpc)}.values())

    def role(self, name):
        return self._tx.find(Role, name=name).arn

    def cluster(self):
        return self.id(Cluster, "name")

    def group(self):
        return {"clusterName": self.cluster(), "nodegroupName": self.one("workers", "batch")}

    def zone(self):
        return f"us-east-1{self.one('a', 'a', 'b')}"

    def address(self):
        """Few, so that they collide with each other and with those that Marram gives."""
        return self.one(None, None, f"10.0.0.{self.one(4, 5, 6, 7, 16, 17)}")


def offer(service, **builders):
    for name, build in builders.items():
        CALLS.append((service, name, lambda c, build=build: _present(build(c))))


def _present(request):
    return {name: value for name, value in request.items() if value is not None}


def _instance(c):
    return {"InstanceIds": [c.id(Instance)]}


def _link(c):
    return {"InternetGatewayId": c.id(InternetGateway), "VpcId": c.id(Vpc)}


def _peer_rule(c):
    permission = {"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": c.id(SecurityGroup)}]}
    return {"GroupId": c.id(SecurityGroup), "IpPermissions": [permission]}


def _targets(c):
    return {"TargetGroupArn": c.id(TargetGroup, "arn"), "Targets": [{"Id": c.id(Instance)}]}


offer(
    "ec2",
    CreateVpc=lambda c: {"CidrBlock": "10.0.0.0/16"},
    DeleteVpc=lambda c: {"VpcId": c.id(Vpc)},
    CreateSubnet=lambda c: {
        "VpcId": c.id(Vpc),
        "CidrBlock": f"10.0.{c.one(0, 2, 4)}.0/{c.one(23, 24, 28)}",
        "AvailabilityZone": c.zone(),
    },
    DeleteSubnet=lambda c: {"SubnetId": c.id(Subnet)},
    AttachInternetGateway=_link,
    DetachInternetGateway=_link,
    CreateSecurityGroup=lambda c: {
        "VpcId": c.id(Vpc),
        "GroupName": c.one("web", "db"),
        "Description": "A group.",
    },
    AuthorizeSecurityGroupIngress=_peer_rule,
    RevokeSecurityGroupIngress=_peer_rule,
    DeleteSecurityGroup=lambda c: {"GroupId": c.id(SecurityGroup)},
    CreateNetworkInterface=lambda c: {"SubnetId": c.id(Subnet), "PrivateIpAddress": c.address()},
    AssignPrivateIpAddresses=lambda c: {
        "NetworkInterfaceId": c.id(NetworkInterface),
        c.one("SecondaryPrivateIpAddressCount", "Ipv4PrefixCount"): c.one(1, 3),
    },
    ModifyNetworkInterfaceAttribute=lambda c: {
        "NetworkInterfaceId": c.id(NetworkInterface),
        "Groups": [c.id(SecurityGroup)],
    },
    DeleteNetworkInterface=lambda c: {"NetworkInterfaceId": c.id(NetworkInterface)},
    AllocateAddress=lambda c: {},
    AssociateAddress=lambda c: {
        "AllocationId": c.id(ElasticIp),
        "NetworkInterfaceId": c.id(NetworkInterface),
        "AllowReassociation": c.one(True, False),
    },
    DisassociateAddress=lambda c: {"AssociationId": c.id(ElasticIpAssociation)},
    ReleaseAddress=lambda c: {"AllocationId": c.id(ElasticIp)},
    CreateNatGateway=lambda c: {"SubnetId": c.id(Subnet), "AllocationId": c.id(ElasticIp)},
    DeleteNatGateway=lambda c: {"NatGatewayId": c.id(NatGateway)},
    RunInstances=lambda c: {
        "ImageId": IMAGE,
        "InstanceType": "t3.small",
        "MinCount": 1,
        "MaxCount": c.one(1, 1, 2),
        "SubnetId": c.id(Subnet),
        "PrivateIpAddress": c.address(),
    },
    StopInstances=_instance,
    StartInstances=_instance,
    RebootInstances=_instance,
    TerminateInstances=_instance,
    DescribeInstances=lambda c: {},
    DescribeNetworkInterfaces=lambda c: {},
    DescribeAddresses=lambda c: {},
    DescribeVolumes=lambda c: {},
    CreateVolume=lambda c: {
        "AvailabilityZone": c.zone(),
        "Size": 1,
        "SnapshotId": c.one(None, None, c.id(Snapshot)),
    },
    AttachVolume=lambda c: {
        "VolumeId": c.id(Volume),
        "InstanceId": c.id(Instance),
        "Device": c.one("/dev/sdf", "/dev/sdg"),
    },
    DetachVolume=lambda c: {"VolumeId": c.id(Volume), "Force": c.one(True, False)},
    DeleteVolume=lambda c: {"VolumeId": c.id(Volume)},
    CreateSnapshot=lambda c: {"VolumeId": c.id(Volume)},
    DeleteSnapshot=lambda c: {"SnapshotId": c.id(Snapshot)},
)
offer(
    "elbv2",
    CreateLoadBalancer=lambda c: {
        "Name": c.one("web", "db"),
        "Type": c.one("application", "network"),
        "Scheme": c.one("internal", "internet-facing"),
        "Subnets": c.subnets(),
    },
    SetSubnets=lambda c: {"LoadBalancerArn": c.id(LoadBalancer, "arn"), "Subnets": c.subnets()},
    DeleteLoadBalancer=lambda c: {"LoadBalancerArn": c.id(LoadBalancer, "arn")},
    DescribeLoadBalancers=lambda c: {},
    CreateTargetGroup=lambda c: {
        "Name": c.one("web", "db"),
        "Protocol": c.one("HTTP", "TCP"),
        "Port": 80,
        "VpcId": c.id(NetworkInterface, "vpc_id"),
    },
    DeleteTargetGroup=lambda c: {"TargetGroupArn": c.id(TargetGroup, "arn")},
    CreateListener=lambda c: {
        "LoadBalancerArn": c.id(LoadBalancer, "arn"),
        "Protocol": c.one("HTTP", "TCP"),
        "Port": 80,
        "DefaultActions": forward(c.id(TargetGroup, "arn")),
    },
    RegisterTargets=_targets,
    DeregisterTargets=_targets,
    DescribeTargetHealth=lambda c: {"TargetGroupArn": c.id(TargetGroup, "arn")},
)
offer(
    "eks",
    CreateCluster=lambda c: {
        "name": c.one("demo", "other"),
        "version": "1.33",
        "roleArn": c.role("eks"),
        "resourcesVpcConfig": {"subnetIds": c.subnets()},
        "bootstrapSelfManagedAddons": False,
    },
    UpdateClusterConfig=lambda c: {
        "name": c.cluster(),
        "resourcesVpcConfig": {
            "endpointPublicAccess": c.one(True, False),
            "endpointPrivateAccess": True,
        },
    },
    DescribeCluster=lambda c: {"name": c.cluster()},
    DeleteCluster=lambda c: {"name": c.cluster()},
    CreateNodegroup=lambda c: {
        **c.group(),
        "nodeRole": c.role("ec2"),
        "subnets": [c.id(NetworkInterface, "subnet_id")],
        "scalingConfig": {"minSize": 0, "maxSize": 4, "desiredSize": c.one(0, 1, 2)},
    },
    UpdateNodegroupConfig=lambda c: {
        **c.group(),
        "scalingConfig": {"desiredSize": c.one(0, 1, 2, 3, 5)},
    },
    UpdateNodegroupVersion=lambda c: c.group(),
    DescribeNodegroup=lambda c: c.group(),
    DeleteNodegroup=lambda c: c.group(),
)
