"""Real packets through NAT gateways, Elastic IPs and network ACLs.

The host hides public addresses from the internet, so a machine in another VPC is the witness:
its security group lets in only the address that a packet should have.
"""

from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.support import internet as outside
from tests.support.clusters import public_network, where
from tests.support.ec2 import make_subnet
from tests.support.installation import run, until
from tests.support.machines import CURL, SERVE, Machine

ANYWHERE = "0.0.0.0/0"
PRIVATE = "100.64.1.0/24"
PODS, POD = "100.64.1.32/28", "100.64.1.33"
EPHEMERAL = (1024, 65535)


def nat_state(ec2, id):
    return ec2.describe_nat_gateways(NatGatewayIds=[id])["NatGateways"][0]["State"]


@contextmanager
def elastic_ip(ec2):
    made = ec2.allocate_address()
    yield made["AllocationId"], made["PublicIp"]
    ec2.release_address(AllocationId=made["AllocationId"])


@contextmanager
def nat_gateway(ec2, subnet):
    with elastic_ip(ec2) as (allocation, address):
        made = ec2.create_nat_gateway(SubnetId=subnet, AllocationId=allocation)
        id = made["NatGateway"]["NatGatewayId"]
        until(lambda: nat_state(ec2, id) == "available")
        yield id, address
        ec2.delete_nat_gateway(NatGatewayId=id)
        until(lambda: nat_state(ec2, id) == "deleted")


@pytest.fixture(scope="module")
def scene(marram, ec2):
    """`inner` and `sibling` share a private subnet, which is in the VPC's second block."""
    network = public_network(ec2, "10.8")
    ec2.associate_vpc_cidr_block(VpcId=network.vpc, CidrBlock="100.64.0.0/16")
    private = replace(network, subnets=[make_subnet(ec2, network.vpc, PRIVATE)])
    table = ec2.create_route_table(VpcId=network.vpc)["RouteTable"]["RouteTableId"]
    ec2.associate_route_table(RouteTableId=table, SubnetId=private.subnets[0])
    places = (network, private, private, public_network(ec2, "10.8"))
    machines = front, inner, sibling, witness = [Machine(marram, place) for place in places]
    for machine in machines:
        machine.sh(SERVE)
    for machine in (front, inner, sibling):
        machine.allow(IpRanges=[{"CidrIp": ANYWHERE}])
    interface = inner.describe()["NetworkInterfaces"][0]["NetworkInterfaceId"]
    ec2.assign_private_ip_addresses(NetworkInterfaceId=interface, Ipv4Prefixes=[PODS])
    inner.sh(f"ip address add {POD}/32 dev eth0")
    yield SimpleNamespace(
        network=network,
        private=private.subnets[0],
        way_out={"RouteTableId": table, "DestinationCidrBlock": ANYWHERE},
        front=front,
        inner=inner,
        sibling=sibling,
        witness=witness,
    )
    ec2.terminate_instances(InstanceIds=[machine.id for machine in machines])
    for machine in machines:
        machine.wait("terminated")


@contextmanager
def routed(ec2, scene, **target):
    ec2.create_route(**scene.way_out, **target)
    yield
    ec2.delete_route(**scene.way_out)


@contextmanager
def witnessing(ec2, scene, source):
    (rule,) = scene.witness.allow(IpRanges=[{"CidrIp": f"{source}/32"}])
    yield scene.witness.describe()["PublicIpAddress"]
    ids = [rule["SecurityGroupRuleId"]]
    ec2.revoke_security_group_ingress(GroupId=scene.witness.group, SecurityGroupRuleIds=ids)


@contextmanager
def empty_acl(ec2, scene, subnet):
    """Guards the subnet, and gives a function that adds a TCP entry."""
    id = ec2.create_network_acl(VpcId=scene.network.vpc)["NetworkAcl"]["NetworkAclId"]
    (old,) = ec2.describe_network_acls(Filters=where("association.subnet-id", subnet))[
        "NetworkAcls"
    ]
    (first,) = (a["NetworkAclAssociationId"] for a in old["Associations"] if subnet in a.values())
    moved = ec2.replace_network_acl_association(AssociationId=first, NetworkAclId=id)

    def add(direction, number, ports, action="allow", **block):
        ec2.create_network_acl_entry(
            NetworkAclId=id,
            Egress=direction == "out",
            RuleNumber=number,
            RuleAction=action,
            Protocol="6",
            PortRange={"From": ports[0], "To": ports[-1]},
            **block or {"CidrBlock": ANYWHERE},
        )

    yield add
    ec2.replace_network_acl_association(
        AssociationId=moved["NewAssociationId"], NetworkAclId=old["NetworkAclId"]
    )
    ec2.delete_network_acl(NetworkAclId=id)


def host_gets(address):
    return run(*CURL.split(), f"http://{address}", check=False).stdout


def pod_reaches(scene, address):
    return scene.inner.sh(f"{CURL} --interface {POD} http://{address}", check=False).returncode == 0


def test_a_second_block_is_routed_both_ways(scene):
    until(lambda: scene.front.reaches(scene.inner.address) and scene.front.reaches(POD))
    until(lambda: scene.inner.reaches(scene.front.describe()["PrivateDnsName"]))


def test_a_private_subnet_goes_out_only_as_its_nat_gateway(scene, ec2):
    inner, network = scene.inner, scene.network
    with nat_gateway(ec2, network.subnets[1]) as (nat, address):
        assert not inner.reaches(outside.ADDRESS), "no route leads to the gateway yet"
        ec2.create_route(**scene.way_out, NatGatewayId=nat)
        until(lambda: inner.reaches(outside.SITE))
        until(lambda: inner.reaches(scene.front.describe()["PublicIpAddress"]))
        with witnessing(ec2, scene, address) as witness:
            until(lambda: inner.reaches(witness) and pod_reaches(scene, witness))
            assert not scene.front.reaches(witness)
        assert not host_gets(address)

        own_way = {"RouteTableId": network.route_table, "DestinationCidrBlock": ANYWHERE}
        ec2.delete_route(**own_way)
        until(lambda: not inner.reaches(outside.ADDRESS))
        ec2.create_route(**own_way, GatewayId=network.gateway)
        until(lambda: inner.reaches(outside.ADDRESS))
    assert not inner.reaches(outside.ADDRESS), "the route is a black hole"
    ec2.delete_route(**scene.way_out)


def test_a_nat_gateway_is_behind_its_own_subnets_acl(scene, ec2):
    inner, subnet = scene.inner, scene.network.subnets[1]
    with nat_gateway(ec2, subnet) as (nat, _), routed(ec2, scene, NatGatewayId=nat):
        until(lambda: inner.reaches(outside.ADDRESS))
        with empty_acl(ec2, scene, subnet) as add:
            until(lambda: not inner.reaches(outside.ADDRESS))
            add("in", 10, [80], CidrBlock=PRIVATE)
            add("out", 10, [80], CidrBlock=f"{outside.ADDRESS}/32")
            add("out", 20, EPHEMERAL, CidrBlock=PRIVATE)
            assert not inner.reaches(outside.ADDRESS), "replies cannot enter"
            add("in", 20, EPHEMERAL, CidrBlock=f"{outside.ADDRESS}/32")
            until(lambda: inner.reaches(outside.ADDRESS))


def test_an_elastic_ip_follows_its_association(scene, ec2):
    front, inner = scene.front, scene.inner
    own = front.describe()["PublicIpAddress"]
    with elastic_ip(ec2) as (allocation, address):
        ec2.associate_address(AllocationId=allocation, InstanceId=front.id)
        until(lambda: host_gets(address) == front.sh("hostname"))
        assert not host_gets(own)
        with witnessing(ec2, scene, address) as witness:
            until(lambda: front.reaches(witness))

        ec2.associate_address(AllocationId=allocation, InstanceId=inner.id)
        with nat_gateway(ec2, scene.network.subnets[1]) as (nat, _):
            ec2.create_route(**scene.way_out, NatGatewayId=nat)
            until(lambda: inner.reaches(outside.ADDRESS))
            assert not host_gets(address), "a private subnet is not reached from outside"
            ec2.replace_route(**scene.way_out, GatewayId=scene.network.gateway)
        until(lambda: host_gets(address) == inner.sh("hostname"))
        ec2.disassociate_address(PublicIp=address)
        until(lambda: not host_gets(address))
    ec2.delete_route(**scene.way_out)


def test_an_acl_is_stateless_ordered_and_only_at_the_subnets_edge(scene, ec2):
    front, inner = scene.front, scene.inner
    with empty_acl(ec2, scene, scene.private) as add:
        until(lambda: not front.reaches(inner.address))
        assert not pod_reaches(scene, front.address)
        until(lambda: scene.sibling.reaches(inner.describe()["PrivateDnsName"]))

        add("in", 100, [80])
        add("out", 50, EPHEMERAL, Ipv6CidrBlock="::/0")
        assert not front.reaches(inner.address), "a reply needs an entry of its own"
        add("out", 100, EPHEMERAL)
        until(lambda: front.reaches(inner.address) and front.reaches(POD))

        add("in", 200, [80], "deny")
        add("in", 90, [80], "deny", CidrBlock="10.8.128.0/24")
        assert front.reaches(POD)
        add("in", 80, [80], "deny", CidrBlock=f"{front.address}/32")
        until(lambda: not front.reaches(POD))
