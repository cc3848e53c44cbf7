import base64
from datetime import timedelta

import pytest
from botocore.exceptions import WaiterError

from marram.cloud.ec2.instance_types import INSTANCE_TYPES
from marram.cloud.ec2.instances import LaunchSpec, launch
from marram.cloud.ec2.records import Instance, Machine, Subnet, console_blob
from marram.controllers.instances import instance_controller
from marram.images.releases import RELEASES
from marram.wire.errors import AwsError
from tests.support.cloud import refused
from tests.support.ec2 import (
    IMAGE,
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

QUARTER_OF_THE_HOST = "m5.4xlarge"


@pytest.fixture
def ec2(cloud):
    return cloud.client("ec2")


@pytest.fixture
def subnet(ec2):
    return make_subnet(ec2)


def ids(found):
    return {instance["InstanceId"] for instance in found}


def test_launch_tags_show_and_find_exactly_those_instances(ec2, subnet):
    specifications = tagged("instance", team="web") + tagged("network-interface", side="front")
    web = run(ec2, SubnetId=subnet, MaxCount=2, TagSpecifications=specifications)
    run(ec2, SubnetId=subnet, TagSpecifications=tagged("instance", team="db"))
    (reservation,) = ec2.describe_instances(Filters=where({"tag:team": "web"}))["Reservations"]
    assert ids(reservation["Instances"]) == ids(web)
    assert [instance["Tags"] for instance in reservation["Instances"]] == [tags(team="web")] * 2
    assert [instance["AmiLaunchIndex"] for instance in web] == [0, 1]
    found = ec2.describe_network_interfaces(Filters=where({"tag:side": "front"}))
    assert ids(item["Attachment"] for item in found["NetworkInterfaces"]) == ids(web)
    by_address = where({"subnet-id": subnet, "private-ip-address": web[1]["PrivateIpAddress"]})
    assert instances(ec2, Filters=by_address) == [web[1]]


def test_the_waiters_follow_an_instance_through_its_life(cloud, ec2):
    ec2.create_default_vpc()
    run_machines(cloud)
    (instance,) = run(ec2, Placement={"AvailabilityZone": "us-east-1c"})
    id = instance["InstanceId"]
    assert instance["State"] == {"Code": 0, "Name": "pending"}
    assert instance["Placement"]["AvailabilityZone"] == "us-east-1c"
    for waiter in ("instance_exists", "instance_running", "instance_status_ok", "system_status_ok"):
        assert wait(ec2, waiter, id)["PublicIpAddress"].startswith("198.18.")

    (change,) = ec2.stop_instances(InstanceIds=[id])["StoppingInstances"]
    assert (change["PreviousState"]["Name"], change["CurrentState"]["Name"]) == (
        "running",
        "stopping",
    )
    wait(ec2, "instance_stopped", id)
    cloud.call(instance_controller(cloud.database, cloud.blobs).reconcile(id))
    assert "PublicIpAddress" not in instances(ec2)[0]
    assert ec2.describe_instance_status()["InstanceStatuses"] == []
    with refused("IncorrectInstanceState", "stopped"):
        ec2.reboot_instances(InstanceIds=[id])

    ec2.start_instances(InstanceIds=[id])
    restarted = wait(ec2, "instance_running", id)
    assert restarted["PrivateIpAddress"] == instance["PrivateIpAddress"]
    assert "PublicIpAddress" in restarted
    ec2.reboot_instances(InstanceIds=[id])
    assert cloud.read(lambda tx: tx.require(Instance, id)).reboots == 1

    ec2.terminate_instances(InstanceIds=[id])
    assert wait(ec2, "instance_terminated", id)["NetworkInterfaces"] == []
    assert not any(key.startswith(("public-", "network-interface")) for key in cloud.records())
    with refused("IncorrectInstanceState", "terminated"):
        ec2.start_instances(InstanceIds=[id])


def test_state_is_what_the_machine_reports(cloud, ec2, subnet):
    id = run(ec2, SubnetId=subnet)[0]["InstanceId"]

    def state_once_reported(state, starts):
        cloud.transact(lambda tx: tx.put(Machine(id=id, state=state, starts=starts)))
        cloud.call(instance_controller(cloud.database, cloud.blobs).reconcile(id))
        return instances(ec2)[0]["State"]["Name"]

    assert state_once_reported("starting", 1) == "pending"
    assert state_once_reported("running", 1) == "running"
    ec2.stop_instances(InstanceIds=[id])
    with refused("IncorrectInstanceState", "stopping"):
        ec2.start_instances(InstanceIds=[id])
    assert state_once_reported("stopped", 1) == "stopped"
    ec2.start_instances(InstanceIds=[id])
    assert state_once_reported("running", 1) == "pending"
    assert state_once_reported("running", 2) == "running"
    ec2.terminate_instances(InstanceIds=[id])
    assert state_once_reported("running", 2) == "shutting-down"
    with refused("DependencyViolation", id):
        ec2.delete_subnet(SubnetId=subnet)


def test_a_failed_start_names_its_cause(cloud, ec2, subnet):
    id = run(ec2, SubnetId=subnet)[0]["InstanceId"]
    cloud.transact(lambda tx: tx.put(Machine(id=id, state="starting", starts=1, problem="no disk")))
    assert instances(ec2)[0]["StateReason"]["Message"] == "Server.InternalError: no disk"
    (status,) = ec2.describe_instance_status(IncludeAllInstances=True)["InstanceStatuses"]
    assert status["InstanceStatus"]["Status"] == "impaired"
    with pytest.raises(WaiterError):
        ec2.get_waiter("instance_running").wait(InstanceIds=[id], WaiterConfig={"MaxAttempts": 1})


def test_a_terminated_instance_and_its_console_go_after_an_hour(cloud, ec2, subnet):
    reconcile = instance_controller(cloud.database, cloud.blobs).reconcile
    (instance,) = run(ec2, SubnetId=subnet)
    id = instance["InstanceId"]
    console = cloud.blobs.path(console_blob(id))
    console.write_bytes(b"booted\n")
    ec2.terminate_instances(InstanceIds=[id])
    cloud.call(reconcile(id))
    assert 3000 < cloud.call(reconcile(id)).again_in <= 3600
    assert ec2.get_console_output(InstanceId=id)["Output"] == "booted\n"
    assert run(ec2, SubnetId=subnet)[0]["PrivateDnsName"] != instance["PrivateDnsName"]

    record = cloud.read(lambda tx: tx.require(Instance, id))
    cloud.transact(lambda tx: tx.update(record, terminated=record.terminated - timedelta(hours=1)))
    cloud.call(reconcile(id))
    assert not console.exists()
    with refused("InvalidInstanceID.NotFound"):
        instances(ec2, InstanceIds=[id])


def test_capacity_bounds_launches_and_starts(cloud, ec2, subnet):
    run_machines(cloud)
    large = {"SubnetId": subnet, "InstanceType": QUARTER_OF_THE_HOST}
    with refused("InsufficientInstanceCapacity", "MiB", 400):
        run(ec2, **large, MinCount=5, MaxCount=5)
    assert instances(ec2) == []
    launched = run(ec2, **large, MinCount=2, MaxCount=9)
    assert len(launched) == 4
    id = launched[0]["InstanceId"]
    ec2.stop_instances(InstanceIds=[id])
    wait(ec2, "instance_stopped", id)
    run(ec2, **large)
    with refused("InsufficientInstanceCapacity", QUARTER_OF_THE_HOST):
        ec2.start_instances(InstanceIds=[id])


def test_a_launch_that_fails_writes_nothing(cloud, subnet):
    def attempt(tx):
        spec = LaunchSpec(image_id=IMAGE, instance_type="r7i.48xlarge", public_ip=True)
        with pytest.raises(AwsError, match="InsufficientInstanceCapacity"):
            launch(tx, tx.require(Subnet, subnet), spec)
        return tx.writes

    assert cloud.read(attempt) == {}


def test_a_client_token_launches_once(ec2, subnet):
    first = run(ec2, SubnetId=subnet, ClientToken="once")
    assert ids(run(ec2, SubnetId=subnet, ClientToken="once")) == ids(first) == ids(instances(ec2))
    with refused("IdempotentParameterMismatch"):
        run(ec2, SubnetId=subnet, ClientToken="once", MaxCount=2)


def test_a_retried_launch_shows_the_present_state(cloud, ec2, subnet):
    id = run(ec2, SubnetId=subnet, ClientToken="once")[0]["InstanceId"]
    ec2.terminate_instances(InstanceIds=[id])
    assert run(ec2, SubnetId=subnet, ClientToken="once")[0]["State"]["Name"] == "shutting-down"
    cloud.transact(lambda tx: tx.delete(tx.require(Instance, id)))
    with refused("IdempotentInstanceTerminated", "terminated"):
        run(ec2, SubnetId=subnet, ClientToken="once")


def test_an_answer_may_be_larger_than_a_record(ec2, subnet):
    longest = tagged("instance", **{f"{n:0128}": "v" * 256 for n in range(50)})
    launched = run(ec2, SubnetId=subnet, MaxCount=60, TagSpecifications=longest)
    assert [instance["AmiLaunchIndex"] for instance in launched] == list(range(60))


def test_one_launch_assigns_a_bounded_number_of_addresses(ec2, subnet):
    greedy = {"SubnetId": subnet, "SecondaryPrivateIpAddressCount": 256}
    with refused("PrivateIpAddressLimitExceeded", "25600"):
        run(ec2, MaxCount=100, NetworkInterfaces=[greedy])


def test_a_launch_fits_itself_round_secondary_addresses(ec2):
    subnet = make_subnet(ec2, cidr="10.0.0.0/28")
    named = {"SubnetId": subnet, "PrivateIpAddresses": [{"PrivateIpAddress": "10.0.0.4"}]}
    assert run(ec2, NetworkInterfaces=[named])[0]["PrivateIpAddress"] == "10.0.0.5"
    counted = {"SubnetId": subnet, "SecondaryPrivateIpAddressCount": 3}
    assert len(run(ec2, MaxCount=9, NetworkInterfaces=[counted])) == 2


def test_zero_and_false_pass_only_where_they_ask_for_nothing(ec2, subnet):
    plain = {"SubnetId": subnet, "DeviceIndex": 0, "NetworkCardIndex": 0, "Ipv6AddressCount": 0}
    (interface,) = run(ec2, NetworkInterfaces=[plain])[0]["NetworkInterfaces"]
    with refused("UnsupportedOperation", "Ebs.DeleteOnTermination"):
        kept_root = {"DeviceName": "/dev/xvda", "Ebs": {"DeleteOnTermination": False}}
        run(ec2, SubnetId=subnet, BlockDeviceMappings=[kept_root])
    for change in (
        {"AssociatePublicIpAddress": False},
        {"Attachment": {"DeleteOnTermination": False}},
    ):
        with refused("UnsupportedOperation", *change):
            ec2.modify_network_interface_attribute(
                NetworkInterfaceId=interface["NetworkInterfaceId"], **change
            )


def test_an_interface_may_be_specified_or_brought(cloud, ec2):
    run_machines(cloud)
    vpc = make_vpc(ec2)
    subnet, group, gateway = make_subnet(ec2, vpc), make_group(ec2, vpc), make_gateway(ec2, vpc)
    specified = {
        "DeviceIndex": 0,
        "SubnetId": subnet,
        "Groups": [group],
        "PrivateIpAddress": "10.0.1.77",
        "AssociatePublicIpAddress": True,
        "DeleteOnTermination": False,
    }
    (first,) = run(ec2, NetworkInterfaces=[specified])
    assert first["PrivateDnsName"] == "ip-10-0-1-77.ec2.internal"
    with refused("DependencyViolation", first["PublicIpAddress"]):
        ec2.detach_internet_gateway(InternetGatewayId=gateway, VpcId=vpc)
    interface = first["NetworkInterfaces"][0]["NetworkInterfaceId"]
    brought = [{"DeviceIndex": 0, "NetworkInterfaceId": interface}]
    with refused("InvalidNetworkInterface.InUse", first["InstanceId"]):
        run(ec2, NetworkInterfaces=brought)

    for _ in range(2):
        (holder,) = instances(ec2, Filters=where({"private-ip-address": "10.0.1.77"}))
        ec2.terminate_instances(InstanceIds=[holder["InstanceId"]])
        wait(ec2, "instance_terminated", holder["InstanceId"])
        (heir,) = run(ec2, NetworkInterfaces=brought)
        assert heir["SecurityGroups"] == [{"GroupId": group, "GroupName": "web"}]
        assert "PublicIpAddress" not in heir


def test_bad_launches_change_nothing(cloud, ec2, subnet):
    interface = make_interface(ec2, subnet)["NetworkInterfaceId"]
    stranger = make_group(ec2, make_vpc(ec2))
    before = cloud.records()
    for change, code, text in [
        ({"ImageId": "ami-12345678"}, "InvalidAMIID.NotFound", "ami-12345678"),
        ({"InstanceType": "p5.48xlarge"}, "InvalidParameterValue", "p5.48xlarge"),
        ({"MinCount": 3, "MaxCount": 2}, "InvalidParameterValue", "MinCount (3)"),
        ({"MinCount": 101, "MaxCount": 101}, "InstanceLimitExceeded", "101"),
        ({"PrivateIpAddress": "10.0.1.9", "MaxCount": 2}, "InvalidParameterCombination", "one"),
        ({"UserData": "x" * 16385}, "InvalidParameterValue", "16384"),
        ({"SecurityGroupIds": [stranger]}, "InvalidGroup.NotFound", stranger),
        ({"IamInstanceProfile": {"Name": "ghost"}}, "InvalidParameterValue", "ghost"),
        ({"Placement": {"AvailabilityZone": "us-east-1c"}}, "InvalidParameterValue", subnet),
        ({"MetadataOptions": {"HttpPutResponseHopLimit": 65}}, "InvalidParameterValue", "65"),
        ({"KeyName": "mine"}, "InvalidKeyPair.NotFound", "mine"),
        ({"DryRun": True}, "DryRunOperation", ""),
        (
            {"NetworkInterfaces": [{"NetworkInterfaceId": interface}]},
            "InvalidParameterCombination",
            "SubnetId",
        ),
    ]:
        with refused(code, text):
            run(ec2, SubnetId=subnet, **change)
    with refused("VPCIdNotSpecified"):
        run(ec2)
    assert cloud.records() == before


def test_type_and_user_data_change_only_while_stopped(cloud, ec2):
    run_machines(cloud)
    vpc = make_vpc(ec2)
    id = run(ec2, SubnetId=make_subnet(ec2, vpc), UserData="old")[0]["InstanceId"]
    group = make_group(ec2, vpc)
    ec2.modify_instance_attribute(InstanceId=id, Groups=[group])
    ec2.modify_instance_attribute(InstanceId=id, SourceDestCheck={"Value": False})
    with refused("IncorrectInstanceState", "stopped"):
        ec2.modify_instance_attribute(InstanceId=id, InstanceType={"Value": "m5.xlarge"})
    ec2.stop_instances(InstanceIds=[id])
    wait(ec2, "instance_stopped", id)
    ec2.modify_instance_attribute(InstanceId=id, InstanceType={"Value": "m5.xlarge"})
    ec2.modify_instance_attribute(InstanceId=id, UserData={"Value": b"new"})

    def attribute(name):
        return ec2.describe_instance_attribute(InstanceId=id, Attribute=name)

    assert base64.b64decode(attribute("userData")["UserData"]["Value"]) == b"new"
    assert attribute("groupSet")["Groups"][0]["GroupId"] == group
    assert attribute("sourceDestCheck")["SourceDestCheck"] == {"Value": False}
    record = cloud.read(lambda tx: tx.require(Instance, id))
    assert (record.instance_type, record.cpus, record.memory_mib) == ("m5.xlarge", 4, 16384)


def test_only_cached_releases_are_images(cloud, ec2, subnet, monkeypatch):
    assert len(ec2.describe_images(Owners=["amazon"])["Images"]) == len(RELEASES)
    assert ec2.describe_images(Owners=["self"])["Images"] == []
    monkeypatch.setattr(cloud.cache, "minors", lambda: ["1.33"])
    (image,) = ec2.describe_images()["Images"]
    assert image["ImageId"] == RELEASES["1.33"].image_id
    with refused("InvalidAMIID.Unavailable", "marram setup --kubernetes 1.34"):
        run(ec2, SubnetId=subnet, ImageId=RELEASES["1.34"].image_id)


def test_instance_types_are_aws_own(ec2):
    assert set(INSTANCE_TYPES) <= set(ec2.meta.service_model.shape_for("InstanceType").enum)
    sizes = {"t2.micro": (1, 1024), "t3.medium": (2, 4096), "c5.9xlarge": (36, 73728)}
    assert sizes == {
        type["InstanceType"]: (type["VCpuInfo"]["DefaultVCpus"], type["MemoryInfo"]["SizeInMiB"])
        for type in ec2.describe_instance_types(InstanceTypes=list(sizes))["InstanceTypes"]
    }
    with refused("InvalidInstanceType", "g5.xlarge"):
        ec2.describe_instance_types(InstanceTypes=["g5.xlarge"])
    offerings = ec2.describe_instance_type_offerings(
        LocationType="availability-zone", Filters=where({"instance-type": "m5.large"})
    )["InstanceTypeOfferings"]
    assert [offering["Location"][-1] for offering in offerings] == ["a", "b", "c"]


def test_a_modify_call_needs_an_attribute(ec2, subnet):
    run(ec2, SubnetId=subnet, Monitoring={"Enabled": True})
    (instance,) = instances(ec2)
    assert instance["Monitoring"]["State"] == "enabled"
    ids = instance | instance["NetworkInterfaces"][0]
    for modify, member in [
        (ec2.modify_instance_attribute, "InstanceId"),
        (ec2.modify_network_interface_attribute, "NetworkInterfaceId"),
        (ec2.modify_subnet_attribute, "SubnetId"),
        (ec2.modify_vpc_attribute, "VpcId"),
    ]:
        with refused("InvalidParameterCombination", f"No attributes specified for {ids[member]}"):
            modify(**{member: ids[member]})
    ec2.modify_instance_attribute(InstanceId=ids["InstanceId"], DisableApiStop={"Value": False})
