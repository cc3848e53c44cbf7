import re

from marram.cloud.elb.names import check_name, derived_name
from marram.cloud.elb.observed import BalancerStatus
from marram.cloud.elb.records import LoadBalancer
from marram.cloud.installation import Host
from marram.cloud.placement import BALANCER_MEMORY_MIB
from marram.host.vpc_plan import public_names
from tests.support.cloud import refused
from tests.support.ec2 import make_group, make_subnet, make_vpc, where
from tests.support.elb import attributes, forward
from tests.support.iam import tags
from tests.support.installation import until


def interfaces(scene):
    found = scene.ec2.describe_network_interfaces(Filters=where({"description": "ELB *"}))
    return {each["SubnetId"]: each for each in found["NetworkInterfaces"]}


def report(cloud, **seen):
    """As the host would."""

    def write(tx):
        balancer = tx.find(LoadBalancer)
        ids = tuple(each.interface_id for each in balancer.attachments)
        return tx.put(BalancerStatus(id=balancer.id, interface_ids=ids, **seen))

    return cloud.transact(write)


def test_subnet_mappings_alone_give_a_vpc_zones_and_interfaces(scene):
    arn = scene.balancer("Web", SubnetMappings=[{"SubnetId": id} for id in scene.subnets[:2]])
    balancer = scene.described(arn)
    assert re.fullmatch(r"arn:aws:elasticloadbalancing:.*:loadbalancer/app/Web/[0-9a-f]{16}", arn)
    assert re.fullmatch(r"web-\w+\.us-east-1\.elb\.test\.marram\.internal", balancer["DNSName"])
    assert (balancer["VpcId"], balancer["Scheme"]) == (scene.vpc, "internet-facing")
    zones = {zone["ZoneName"]: zone["SubnetId"] for zone in balancer["AvailabilityZones"]}
    assert zones == {"us-east-1a": scene.subnets[0], "us-east-1b": scene.subnets[1]}
    assert interfaces(scene).keys() == set(zones.values())
    for interface in interfaces(scene).values():
        assert [group["GroupName"] for group in interface["Groups"]] == ["default"]
        assert interface["Association"]["PublicIp"].startswith("198.18.")


def test_the_state_is_what_the_host_saw(scene, cloud):
    arn = scene.balancer()
    assert scene.described(arn)["State"] == {"Code": "provisioning"}
    for seen, state in [
        ({"problem": "No room."}, {"Code": "failed", "Reason": "No room."}),
        ({"active": True}, {"Code": "active"}),
        ({"active": True, "problem": "No."}, {"Code": "active_impaired", "Reason": "No."}),
    ]:
        report(cloud, **seen)
        assert scene.described(arn)["State"] == state


def test_names_must_fit_and_derived_ones_do(scene):
    for make in (scene.balancer, scene.group):
        make("n" * 32)
        for name, cause in [("n" * 33, "33 characters"), ("a_b", "only letters"), ("a-", "hyphen")]:
            with refused("ValidationError", cause):
                make(name)
    with refused("ValidationError", "internal-"):
        scene.balancer("internal-web")
    parts = [
        ("n" * 99 + "a",),
        ("n" * 99 + "b",),
        ("-", "é"),
        ("a", "b"),
        ("ab",),
        ("eight888",) * 9,
    ]
    names = {derived_name(*each) for each in parts}
    assert len(names) == len(parts)
    for name in names:
        check_name("derived", name)


def test_the_same_create_gives_the_same_thing_and_another_is_refused(scene):
    balancer, group = scene.balancer(Tags=tags(a="1")), scene.group()
    listener = scene.listener(balancer, forward(group))
    assert scene.balancer(Subnets=scene.subnets[1::-1], Tags=tags(a="1")) == balancer
    assert (scene.group(), scene.listener(balancer, forward(group))) == (group, listener)
    for change in ({"Scheme": "internal"}, {"Subnets": scene.subnets}, {"Tags": tags(a="2")}):
        with refused("DuplicateLoadBalancerName"):
            scene.balancer(**change)
    for change in ({"Port": 81}, {"HealthCheckPath": "/up"}):
        with refused("DuplicateTargetGroupName"):
            scene.group(**change)
    with refused("DuplicateListener"):
        scene.listener(balancer)


def test_bad_requests_name_their_cause_and_change_nothing(scene, cloud):
    first = scene.subnets[0]
    twin = make_subnet(scene.ec2, scene.vpc, "10.0.9.0/24", AvailabilityZone="us-east-1a")
    far_vpc = make_vpc(scene.ec2)
    far = make_subnet(scene.ec2, far_vpc, AvailabilityZone="us-east-1b")
    far_group = make_group(scene.ec2, far_vpc)
    elastic = {"SubnetId": first, "AllocationId": scene.ec2.allocate_address()["AllocationId"]}
    outside = [{"SubnetId": first, "PrivateIPv4Address": "10.9.0.9"}]
    before = cloud.records()
    for request, code, cause in [
        ({"Subnets": []}, "ValidationError", "exactly one of Subnets"),
        ({"Subnets": ["subnet-0"]}, "SubnetNotFound", "subnet-0"),
        ({"Subnets": [first, twin]}, "InvalidConfigurationRequest", "one in each zone"),
        ({"Subnets": [first, far]}, "InvalidConfigurationRequest", far_vpc),
        ({"Subnets": [far]}, "InvalidSubnet", "no internet gateway"),
        ({"SecurityGroups": [far_group]}, "InvalidSecurityGroup", far_group),
        ({"SubnetMappings": [elastic]}, "InvalidConfigurationRequest", "Elastic IP"),
        ({"SubnetMappings": [elastic | {"AllocationId": "e"}]}, "AllocationIdNotFound", "'e'"),
        ({"SubnetMappings": outside}, "InvalidConfigurationRequest", "internal network"),
        (
            {"SubnetMappings": outside, "Type": "network", "Scheme": "internal"},
            "InvalidSubnet",
            "10.9.0.9",
        ),
        ({"Type": "gateway"}, "ValidationError", "does not support the Type 'gateway'"),
        ({"IpAddressType": "dualstack"}, "ValidationError", "does not support the IpAddressType"),
        ({"Tags": tags(a="1") * 2}, "DuplicateTagKeys", "same key"),
    ]:
        with refused(code, cause, 400):
            scene.balancer(**request)
    assert cloud.records() == before


def test_a_network_load_balancer_takes_the_addresses_that_it_is_given(scene, elb):
    address = scene.ec2.allocate_address()
    mappings = [{"SubnetId": scene.subnets[0], "AllocationId": address["AllocationId"]}]
    arn = scene.balancer(Type="network", SubnetMappings=mappings)
    assert scene.described(arn)["AvailabilityZones"][0]["LoadBalancerAddresses"] == [
        {"AllocationId": address["AllocationId"], "IpAddress": address["PublicIp"]}
    ]
    assert "SecurityGroups" not in scene.described(arn)
    with refused("InvalidConfigurationRequest", "made without security groups"):
        elb.set_security_groups(LoadBalancerArn=arn, SecurityGroups=["sg-0"])
    with refused("ResourceInUse", address["AllocationId"]):
        scene.balancer("other", Type="network", SubnetMappings=mappings)
    elb.delete_load_balancer(LoadBalancerArn=arn)
    scene.ec2.release_address(AllocationId=address["AllocationId"])

    mappings = [{"SubnetId": scene.subnets[1], "PrivateIPv4Address": "10.0.1.77"}]
    arn = scene.balancer(Type="network", Scheme="internal", SubnetMappings=mappings)
    assert scene.described(arn)["DNSName"].startswith("internal-web-")
    interface = interfaces(scene)[scene.subnets[1]]
    assert (interface["PrivateIpAddress"], interface.get("Association")) == ("10.0.1.77", None)
    with refused("InvalidConfigurationRequest", "cannot change"):
        moved = [mappings[0] | {"PrivateIPv4Address": "10.0.1.78"}]
        elb.set_subnets(LoadBalancerArn=arn, SubnetMappings=moved)


def test_subnets_and_groups_change_on_the_interfaces(scene, elb):
    arn, group = scene.balancer(), make_group(scene.ec2, scene.vpc)
    kept = interfaces(scene)[scene.subnets[1]]
    elb.set_subnets(LoadBalancerArn=arn, Subnets=scene.subnets[1:])
    until(lambda: interfaces(scene).keys() == set(scene.subnets[1:]))
    assert interfaces(scene)[scene.subnets[1]] == kept
    elb.set_security_groups(LoadBalancerArn=arn, SecurityGroups=[group])
    assert scene.described(arn)["SecurityGroups"] == [group]
    assert [each["Groups"][0]["GroupId"] for each in interfaces(scene).values()] == [group] * 2
    assert elb.set_ip_address_type(LoadBalancerArn=arn, IpAddressType="ipv4")["IpAddressType"]
    with refused("ValidationError", "dualstack"):
        elb.set_ip_address_type(LoadBalancerArn=arn, IpAddressType="dualstack")


def test_a_new_subnet_does_not_move_the_name(scene, elb, cloud):
    arn = scene.balancer(Subnets=scene.subnets[1:])
    names = cloud.read(public_names)
    elb.set_subnets(LoadBalancerArn=arn, Subnets=scene.subnets)
    assert cloud.read(public_names) == names
    assert scene.balancer(Subnets=scene.subnets) == arn


def test_deletion_frees_the_rest_at_once_and_the_interfaces_after_the_host(scene, elb, cloud):
    before = cloud.records()
    firewall = make_group(scene.ec2, scene.vpc)
    arn, group = scene.balancer(SecurityGroups=[firewall]), scene.group()
    scene.rule(scene.listener(arn), actions=forward(group))
    elb.register_targets(TargetGroupArn=group, Targets=[{"Id": "10.0.0.99"}])
    status = report(cloud, active=True)

    def protect(value):
        protection = attributes({"deletion_protection.enabled": value})
        elb.modify_load_balancer_attributes(LoadBalancerArn=arn, Attributes=protection)

    protect("true")
    with refused("OperationNotPermitted", "deletion protection"):
        elb.delete_load_balancer(LoadBalancerArn=arn)
    with refused("ResourceInUse", "is currently in use by a listener or a rule"):
        elb.delete_target_group(TargetGroupArn=group)
    protect("false")
    for _ in range(2):
        elb.delete_load_balancer(LoadBalancerArn=arn)
        elb.delete_target_group(TargetGroupArn=group)
    with refused("LoadBalancerNotFound"):
        elb.describe_load_balancers(Names=["web"])
    with refused("DependencyViolation"):
        scene.ec2.delete_security_group(GroupId=firewall)
    cloud.transact(lambda tx: tx.delete(status))
    until(lambda: not cloud.read(lambda tx: tx.all(LoadBalancer)))
    scene.ec2.delete_security_group(GroupId=firewall)
    assert cloud.records() == before


def test_a_capacity_reservation_is_recorded(scene, elb):
    named = {"LoadBalancerArn": scene.balancer()}
    units = {"CapacityUnits": 200}
    elb.modify_capacity_reservation(**named, MinimumLoadBalancerCapacity=units)
    assert elb.describe_capacity_reservation(**named)["MinimumLoadBalancerCapacity"] == units
    elb.modify_capacity_reservation(**named, ResetCapacityReservation=True)
    assert "MinimumLoadBalancerCapacity" not in elb.describe_capacity_reservation(**named)


def test_a_load_balancer_reserves_memory_until_it_has_gone(scene, elb, cloud):
    cloud.transact(lambda tx: tx.update(tx.find(Host), memory_mib=BALANCER_MEMORY_MIB))
    arn = scene.balancer()
    with refused("TooManyLoadBalancers", "No host has room", 400):
        scene.balancer("other")
    elb.delete_load_balancer(LoadBalancerArn=arn)
    until(lambda: not cloud.read(lambda tx: tx.all(LoadBalancer)))
    scene.balancer("other")
