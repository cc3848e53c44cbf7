"""Instances as container machines, and the packets that their networks let through."""

import json
import os
import signal

import pytest

from tests.support import internet as outside
from tests.support.cloud import refused
from tests.support.clusters import public_network, service_role, where
from tests.support.installation import run, until
from tests.support.machines import CURL, SERVE, Machine

USER_DATA = """#!/bin/sh
echo ran >>/root/runs
echo "hello from $(curl -sS http://www.example.test)"
"""
IMDS = "http://169.254.169.254/latest"
TOKEN = f"{CURL} -X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 60' {IMDS}/api/token"


@pytest.fixture
def network(ec2):
    return public_network(ec2, "10.7")


@pytest.fixture
def launch(marram, ec2, network):
    machines = []

    def launch(into=network, **options):
        machines.append(Machine(marram, into, **options))
        return machines[-1]

    yield launch
    for machine in machines:
        ec2.terminate_instances(InstanceIds=[machine.id])
        machine.wait("terminated")


def test_an_instance_through_its_life(launch, marram, ec2):
    machine = launch(UserData=USER_DATA)
    assert f"hello from {outside.HOST_ADDRESS}" in machine.console()
    assert machine.sh("hostname").strip() == machine.describe()["PrivateDnsName"]

    ec2.stop_instances(InstanceIds=[machine.id])
    machine.wait("stopped")
    assert not marram.processes(machine.id)
    assert "PublicIpAddress" not in machine.describe()

    ec2.start_instances(InstanceIds=[machine.id])
    machine.wait("running")
    until(lambda: machine.console().count("marram: ready") == 2)
    ec2.reboot_instances(InstanceIds=[machine.id])
    until(lambda: machine.console().count("marram: ready") == 3)
    os.kill(min(marram.processes(machine.id)), signal.SIGKILL)
    until(lambda: machine.console().count("marram: ready") == 4)
    assert machine.sh("cat /root/runs") == "ran\n"
    assert machine.describe()["PrivateIpAddress"] == machine.address
    assert machine.reaches(outside.SITE)

    ec2.terminate_instances(InstanceIds=[machine.id])
    machine.wait("terminated")
    assert not marram.processes(machine.id)
    assert not list(marram.home.state.glob(f"*/{machine.id}"))


def test_a_machine_cannot_set_the_hosts_kernel_knobs_by_mistake(launch):
    writable = "for f in vm/swappiness kernel/pid_max net/ipv4/ip_forward; do test -w /proc/sys/$f"
    assert launch().sh(f"{writable} && echo $f || true; done") == "net/ipv4/ip_forward\n"


def test_tags_at_launch_find_exactly_those_instances(launch, ec2):
    tags = [{"Key": "team", "Value": "dunes"}]
    tagged, _ = launch(TagSpecifications=[{"ResourceType": "instance", "Tags": tags}]), launch()
    (found,) = ec2.describe_instances(Filters=where("tag:team", "dunes"))["Reservations"]
    assert [(i["InstanceId"], i["Tags"]) for i in found["Instances"]] == [(tagged.id, tags)]

    ec2.create_tags(Resources=[tagged.id], Tags=[{"Key": "tier", "Value": "web"}])
    ec2.delete_tags(Resources=[tagged.id], Tags=tags)
    assert tagged.describe()["Tags"] == [{"Key": "tier", "Value": "web"}]
    assert ec2.describe_instances(Filters=where("tag:team", "dunes"))["Reservations"] == []
    (listed,) = ec2.describe_tags(Filters=where("resource-id", tagged.id))["Tags"]
    assert listed["Key"] == "tier"


def test_metadata_gives_role_credentials_to_token_holders(launch, marram):
    iam = marram.client("iam")
    name = service_role(iam, "ec2.amazonaws.com", ["AmazonEC2ReadOnlyAccess"])["RoleName"]
    iam.create_instance_profile(InstanceProfileName=name)
    iam.add_role_to_instance_profile(InstanceProfileName=name, RoleName=name)
    machine = launch(IamInstanceProfile={"Name": name}, MetadataOptions={"HttpTokens": "required"})

    def read(path):
        return machine.sh(
            f'{CURL} -H "X-aws-ec2-metadata-token: $({TOKEN})" {IMDS}/meta-data/{path}'
        )

    assert "401" in machine.sh(f"{CURL} {IMDS}/meta-data/instance-id", check=False).stderr
    assert read("instance-id") == machine.id
    assert read("public-ipv4") == machine.describe()["PublicIpAddress"]
    keys = json.loads(read(f"iam/security-credentials/{name}"))
    keys["SessionToken"] = keys["Token"]
    identity = marram.client("sts", keys).get_caller_identity()
    assert identity["Arn"].endswith(f":assumed-role/{name}/{machine.id}")
    with refused("UnauthorizedOperation"):
        marram.client("ec2", keys).terminate_instances(InstanceIds=[machine.id])

    with refused("DeleteConflict"):
        iam.delete_role(RoleName=name)
    iam.remove_role_from_instance_profile(InstanceProfileName=name, RoleName=name)
    with refused("DeleteConflict"):
        iam.delete_role(RoleName=name)


def test_security_groups_filter_packets(launch, ec2):
    server, friend, stranger = launch(), launch(), launch()
    server.sh(SERVE)
    assert not friend.reaches(server.address)

    (rule,) = server.allow(UserIdGroupPairs=[{"GroupId": friend.group}])
    rule_ids = [rule["SecurityGroupRuleId"]]
    assert ec2.describe_security_group_rules(SecurityGroupRuleIds=rule_ids)[
        "SecurityGroupRules"
    ] == [rule]
    until(lambda: friend.reaches(server.describe()["PrivateDnsName"]))
    assert not stranger.reaches(server.address)

    everything = [{"IpProtocol": "-1", "IpRanges": [{"CidrIp": "0.0.0.0/0"}]}]
    ec2.revoke_security_group_egress(GroupId=server.group, IpPermissions=everything)
    until(lambda: not server.reaches(outside.ADDRESS))
    assert friend.reaches(server.address), "a reply needs no egress rule"

    ec2.modify_instance_attribute(InstanceId=friend.id, Groups=[stranger.group])
    until(lambda: not friend.reaches(server.address))
    with refused("DependencyViolation"):
        ec2.delete_security_group(GroupId=friend.group)
    ec2.revoke_security_group_ingress(GroupId=server.group, SecurityGroupRuleIds=rule_ids)
    ec2.delete_security_group(GroupId=friend.group)


def test_every_kind_of_rule_compiles(launch, ec2):
    server, client = launch(), launch()
    anywhere = {"IpRanges": [{"CidrIp": "0.0.0.0/0", "Description": "a; b {} #"}]}
    kinds = [("udp", 0, 65535), ("tcp", 0, 0), ("icmp", 3, 4), ("icmp", 13, -1), ("50", -1, -1)]
    ping = f"busybox ping -c 1 -W 1 {server.address}"
    for protocol, low, high in kinds:
        server.allow(IpProtocol=protocol, FromPort=low, ToPort=high, **anywhere)
    server.allow(Ipv6Ranges=[{"CidrIpv6": "::/0"}])
    assert client.sh(ping, check=False).returncode != 0
    server.allow(IpProtocol="icmp", FromPort=8, ToPort=-1, **anywhere)
    until(lambda: client.sh(ping))


def test_a_public_address_needs_a_rule_and_a_route(launch, ec2, network):
    server, neighbour = launch(), launch()
    server.sh(SERVE)
    public = server.describe()["PublicIpAddress"]

    def host_reaches():
        return run(*CURL.split(), f"http://{public}", check=False).returncode == 0

    assert not host_reaches()
    server.allow(IpRanges=[{"CidrIp": "0.0.0.0/0"}])
    until(host_reaches)
    assert neighbour.reaches(public)
    ec2.delete_route(RouteTableId=network.route_table, DestinationCidrBlock="0.0.0.0/0")
    until(lambda: not host_reaches())
    assert not server.reaches(outside.ADDRESS)
    assert neighbour.reaches(server.address)


def test_without_a_public_address_there_is_no_way_out(launch, ec2, network):
    ec2.modify_subnet_attribute(SubnetId=network.subnets[0], MapPublicIpOnLaunch={"Value": False})
    machine = launch()
    until(lambda: outside.ADDRESS in machine.sh(f"getent hosts {outside.SITE}"))
    assert not machine.reaches(outside.ADDRESS)


def test_vpcs_with_one_block_are_apart_and_addresses_cannot_be_borrowed(launch, ec2):
    server, client = launch(), launch(PrivateIpAddress="10.7.0.50")
    elsewhere = launch(public_network(ec2, "10.7"), PrivateIpAddress="10.7.0.60")
    server.sh(SERVE)
    server.allow(IpRanges=[{"CidrIp": "10.7.0.0/16"}])
    until(lambda: client.reaches(server.address))
    assert not elsewhere.reaches(server.address)

    count = "nft list counter ip t seen"
    server.sh(
        "nft 'add table ip t; add counter ip t seen; add chain ip t c { type filter hook input "
        "priority 0; }; add rule ip t c ip saddr 10.7.0.51 counter name seen'"
    )
    borrowed = f"{CURL} --interface 10.7.0.51 http://{server.address}"
    client.sh(f"ip address add 10.7.0.51/32 dev eth0; {borrowed} || true")
    assert "packets 0 " in server.sh(count)
    interface = client.describe()["NetworkInterfaces"][0]["NetworkInterfaceId"]
    ec2.assign_private_ip_addresses(NetworkInterfaceId=interface, PrivateIpAddresses=["10.7.0.51"])
    until(lambda: client.sh(borrowed))
    assert "packets 0 " not in server.sh(count)


def test_a_subnets_zone_id_finds_its_zone(ec2, network):
    for subnet in ec2.describe_subnets(SubnetIds=network.subnets)["Subnets"]:
        found = ec2.describe_availability_zones(ZoneIds=[subnet["AvailabilityZoneId"]])
        (zone,) = found["AvailabilityZones"]
        assert (zone["ZoneName"], zone["ZoneType"]) == (
            subnet["AvailabilityZone"],
            "availability-zone",
        )


def test_a_reused_address_inherits_no_connection(launch):
    sender, old = launch(), launch()
    old.allow(IpProtocol="udp", IpRanges=[{"CidrIp": "0.0.0.0/0"}])
    udp = "python3 -c \"from socket import *; s = socket(type=SOCK_DGRAM); s.bind(('', 80)); {}\""
    send = f"s.sendto(b'x', ('{old.address}', 80))"
    stream = f"import time; [({send}, time.sleep(0.1)) for _ in range(3000)]"
    sender.sh(udp.format(stream) + " >/dev/null 2>&1 &")
    answer = udp.format("s.settimeout(2); s.sendto(*s.recvfrom(1))")
    old.sh(answer)
    old.ec2.terminate_instances(InstanceIds=[old.id])
    old.wait("terminated")
    holder = where("private-ip-address", old.address)
    until(lambda: not old.ec2.describe_network_interfaces(Filters=holder)["NetworkInterfaces"])

    new = launch(PrivateIpAddress=old.address)
    assert "timed out" in new.sh(answer, check=False).stderr
    new.allow(IpProtocol="udp", IpRanges=[{"CidrIp": "0.0.0.0/0"}])
    new.sh(answer)
