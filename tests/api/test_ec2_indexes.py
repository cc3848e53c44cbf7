"""Indexes and kept shapes change what a Describe costs, and never what it answers."""

from types import SimpleNamespace

import pytest

from marram.api.ec2 import instance_shapes, interface_shapes, security_groups
from marram.api.ec2.filters import described, reader_named
from marram.api.ec2.kinds import GROUP, INSTANCE, INTERFACE
from tests.support.ec2 import (
    instances,
    make_gateway,
    make_group,
    make_interface,
    make_subnet,
    make_vpc,
    run,
    run_machines,
    tagged,
    wait,
    where,
)
from tests.support.iam import tags

SCAN = "absent*"
"""No index has a pattern, so a filter with this value looks at every record."""


@pytest.fixture
def ec2(cloud):
    run_machines(cloud)
    return cloud.client("ec2")


def texts(value):
    if isinstance(value, list | tuple):
        return {text for each in value for text in texts(each)}
    return {str(value)}


def test_an_index_finds_what_a_scan_does(cloud, ec2):
    for client in (cloud.client("ec2", "eu-west-1"), ec2):
        vpc = make_vpc(client)
        subnet, group = make_subnet(client, vpc), make_group(client, vpc)
        own = make_interface(client, subnet, SecondaryPrivateIpAddressCount=1, Description="own")
        on_own = [{"NetworkInterfaceId": own["NetworkInterfaceId"], "DeviceIndex": 0}]
        (gone,) = run(client, NetworkInterfaces=on_own, TagSpecifications=tagged("instance", a="1"))
        client.terminate_instances(InstanceIds=[gone["InstanceId"]])
        wait(client, "instance_terminated", gone["InstanceId"])
        run(client, NetworkInterfaces=on_own, TagSpecifications=tagged("instance", a="1", b=""))
        run(client, SubnetId=subnet, SecurityGroupIds=[group], MaxCount=2)

    def compare(tx):
        call = SimpleNamespace(tx=tx, account=cloud.account, region=cloud.region)

        def found(name, *values):
            return described(call, {"Filters": where({name: values})}, kind, "Ids", filters)

        counts = []
        for kind, module in (
            (INSTANCE, instance_shapes),
            (INTERFACE, interface_shapes),
            (GROUP, security_groups),
        ):
            filters, records = module.FILTERS, tx.all(kind.record)
            asked = {
                name: texts([reader_named(name, filters)(tx, each) for each in records])
                for name in filters
            }
            for name, values in (asked | {"tag:a": "12", "tag:b": [""], "tag-key": "ab"}).items():
                for value in values:
                    assert found(name, value) == found(name, value, SCAN), (name, value)
                assert found(name, *values) == found(name, *values, SCAN), name
                counts.append(len(found(name, *values)))
        return counts

    assert max(cloud.read(compare)) == 4


def test_a_described_instance_follows_each_record_that_it_shows(ec2):
    vpc = make_vpc(ec2)
    make_gateway(ec2, vpc)
    (launched,) = run(ec2, SubnetId=make_subnet(ec2, vpc))
    id, interface = launched["InstanceId"], launched["NetworkInterfaces"][0]["NetworkInterfaceId"]
    assert "PublicIpAddress" not in wait(ec2, "instance_running", id)

    def shown(member):
        return instances(ec2, InstanceIds=[id])[0].get(member)

    ec2.create_tags(Resources=[id], Tags=tags(team="web"))
    assert shown("Tags") == tags(team="web")

    group = make_group(ec2, vpc)
    ec2.modify_network_interface_attribute(NetworkInterfaceId=interface, Groups=[group])
    assert shown("SecurityGroups") == [{"GroupId": group, "GroupName": "web"}]

    address = ec2.allocate_address()
    link = ec2.associate_address(AllocationId=address["AllocationId"], InstanceId=id)
    assert shown("PublicIpAddress") == address["PublicIp"]
    ec2.disassociate_address(AssociationId=link["AssociationId"])
    assert shown("PublicIpAddress") is None

    ec2.stop_instances(InstanceIds=[id])
    assert wait(ec2, "instance_stopped", id)["State"]["Name"] == "stopped"
