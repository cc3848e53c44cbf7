"""IAM's hold on the EC2 and EKS calls that hand a role to a machine or a cluster."""

from datetime import timedelta
from functools import partial

import pytest

from marram.cloud.eks.records import Cluster, ClusterStatus
from marram.cloud.iam.records import Role
from marram.cloud.iam.sessions import issue_session
from marram.images.releases import DEFAULT_MINOR, RELEASES
from tests.support.cloud import ACCOUNT, REGION, refused
from tests.support.iam import allow, deny, new_role, new_user, policy, tags, trust

EC2 = f"arn:aws:ec2:{REGION}:{ACCOUNT}:"
EKS = f"arn:aws:eks:{REGION}:{ACCOUNT}:"
ROLE = f"arn:aws:iam::{ACCOUNT}:role/team/worker"
NOT_BLUE = {"StringNotEquals": {"aws:RequestTag/team": "blue"}}


class Site:
    """Two subnets, of which the first is tagged team=blue, and a role in a profile."""

    def __init__(self, cloud):
        self.cloud = cloud
        self.iam, ec2 = cloud.client("iam"), cloud.client("ec2")
        services = trust({"Service": ["ec2.amazonaws.com", "eks.amazonaws.com"]})
        self.role_id = new_role(self.iam, "worker", services, Path="/team/")["RoleId"]
        self.iam.create_instance_profile(InstanceProfileName="worker")
        self.iam.add_role_to_instance_profile(InstanceProfileName="worker", RoleName="worker")
        vpc_id = ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
        self.subnets = [
            ec2.create_subnet(
                VpcId=vpc_id, CidrBlock=f"10.0.{n}.0/24", AvailabilityZone=REGION + zone
            )["Subnet"]["SubnetId"]
            for n, zone in enumerate("ab")
        ]
        ec2.create_tags(Resources=self.subnets[:1], Tags=tags(team="blue"))

    def client(self, service, *statements):
        return self.cloud.client(service, credentials=new_user(self.iam, *statements))

    def run_instance(self, ec2, subnet=0, team=None):
        tagging = [{"ResourceType": "instance", "Tags": tags(team=team)}] if team else []
        return ec2.run_instances(
            ImageId=RELEASES[DEFAULT_MINOR].image_id,
            MinCount=1,
            MaxCount=1,
            SubnetId=self.subnets[subnet],
            IamInstanceProfile={"Name": "worker"},
            TagSpecifications=tagging,
        )["Instances"][0]

    def create_cluster(self, eks, name="new", team=None):
        return eks.create_cluster(
            name=name,
            roleArn=ROLE,
            resourcesVpcConfig={"subnetIds": self.subnets},
            **{"tags": {"team": team}} if team else {},
        )["cluster"]

    def create_nodegroup(self, eks, cluster="blue", team=None):
        return eks.create_nodegroup(
            clusterName=cluster,
            nodegroupName="workers",
            nodeRole=ROLE,
            subnets=self.subnets,
            **{"tags": {"team": team}} if team else {},
        )["nodegroup"]

    def add_active_cluster(self, team):
        """No host runs here, so the test writes the status that a node group waits for."""
        self.create_cluster(self.cloud.client("eks"), team, team)
        self.cloud.transact(
            lambda tx: tx.put(ClusterStatus(id=tx.find(Cluster, name=team).id, state="ACTIVE"))
        )


@pytest.fixture
def site(cloud):
    return Site(cloud)


@pytest.fixture(params=["run_instance", "create_cluster", "create_nodegroup"])
def creation(request, site):
    """The service, and a function of a client that makes something with the role."""
    if request.param == "create_nodegroup":
        site.add_active_cluster("blue")
    return "ec2" if request.param == "run_instance" else "eks", getattr(site, request.param)


def denied(service, text=""):
    code = {"ec2": "UnauthorizedOperation", "eks": "AccessDeniedException"}[service]
    return refused(code, text, 403)


def test_a_role_must_be_passed_and_to_this_service(cloud, site, creation):
    service, create = creation

    def passing(role, to):
        condition = {"StringEquals": {"iam:PassedToService": f"{to}.amazonaws.com"}}
        statements = allow(f"{service}:*"), allow("iam:PassRole", role, Condition=condition)
        return site.client(service, *statements)

    for client in passing(ROLE + "2", service), passing(ROLE, "lambda"):
        before = cloud.records()
        with denied(service, f"iam:PassRole on resource: {ROLE}"):
            create(client)
        assert cloud.records() == before
    assert create(passing(ROLE, service))


def test_a_tag_can_be_required_of_what_is_made(site, creation):
    service, create = creation
    if service == "ec2":
        rule = deny("ec2:RunInstances", EC2 + "instance/*", Condition=NOT_BLUE)
    else:
        rule = deny("eks:Create*", Condition=NOT_BLUE)
    client = site.client(service, allow(), rule)
    for team in None, "red":
        with denied(service, "explicit deny"):
            create(client, team=team)
    assert create(client, team="blue")


def test_instances_can_be_kept_to_a_subnet_by_its_arn_or_its_tag(site):
    untagged = {"StringNotEquals": {"ec2:ResourceTag/team": "blue"}}
    for rule in (
        deny(resource=EC2 + f"subnet/{site.subnets[1]}"),
        deny(resource=EC2 + "subnet/*", Condition=untagged),
    ):
        run = partial(site.run_instance, site.client("ec2", allow(), rule))
        with denied("ec2", site.subnets[1]):
            run(subnet=1)
        assert run(subnet=0)["SubnetId"] == site.subnets[0]


@pytest.mark.parametrize(
    "rule",
    [
        allow("eks:*", EKS + "cluster/blue"),
        allow("eks:*", Condition={"StringEquals": {"aws:ResourceTag/team": "blue"}}),
    ],
)
def test_node_groups_can_be_kept_to_a_cluster_by_its_arn_or_its_tag(site, rule):
    site.add_active_cluster("blue")
    site.add_active_cluster("red")
    eks = site.client("eks", rule, allow("iam:PassRole"))
    with denied("eks", EKS + "cluster/red"):
        site.create_nodegroup(eks, "red")
    assert site.create_nodegroup(eks, "blue")["clusterName"] == "blue"


def test_an_instances_session_is_known_by_its_instance(cloud, site):
    ours, other = (site.run_instance(cloud.client("ec2"))["InstanceId"] for _ in range(2))
    condition = {"ArnEquals": {"ec2:SourceInstanceARN": EC2 + f"instance/{ours}"}}
    document = policy(allow(Condition=condition))
    site.iam.put_role_policy(RoleName="worker", PolicyName="own", PolicyDocument=document)

    def client_on(id):
        session = cloud.read(
            lambda tx: issue_session(tx, tx.require(Role, site.role_id), id, timedelta(hours=1), id)
        )
        return cloud.client("eks", credentials=session)

    assert client_on(ours).list_clusters()["clusters"] == []
    with denied("eks", f"assumed-role/worker/{other}"):
        client_on(other).list_clusters()
