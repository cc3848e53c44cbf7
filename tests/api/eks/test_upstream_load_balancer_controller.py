"""The calls of AWS Load Balancer Controller 2.11, in its order, with its members and its policy.

What it needs of real nodes and pods is in tests/system/applications/test_upstream_controllers.py.
"""

from functools import partial

import pytest

from marram.cloud.ec2.default_vpc import create_default_vpc
from tests.support.certificates import made
from tests.support.cloud import refused
from tests.support.ec2 import run, run_machines, wait
from tests.support.upstream import (
    CLUSTER_TAG,
    filters,
    holds,
    load_balancer_controller_policy,
    session_of_a_role,
    tag_list,
)

POLICY = "ELBSecurityPolicy-2016-08"
KEY_TYPES = "RSA_1024 RSA_2048 RSA_3072 RSA_4096 EC_prime256v1 EC_secp384r1 EC_secp521r1"
NOT_FOUND = {
    "Type": "fixed-response",
    "Order": 1,
    "FixedResponseConfig": {"ContentType": "text/plain", "StatusCode": "404"},
}
TO_HTTPS = {
    "Type": "redirect",
    "Order": 1,
    "RedirectConfig": {"Port": "443", "Protocol": "HTTPS", "StatusCode": "HTTP_301"},
}


def stack_tags(resource):
    stack = {"ingress.k8s.aws/stack": "default/shop", "ingress.k8s.aws/resource": resource}
    return {CLUSTER_TAG: "demo"} | stack


def forward(*groups):
    """Only several groups have weights."""
    weights = [{"Weight": 50} if len(groups) > 1 else {}] * len(groups)
    tuples = [{"TargetGroupArn": arn} | weight for arn, weight in zip(groups, weights, strict=True)]
    return [{"Type": "forward", "Order": 1, "ForwardConfig": {"TargetGroups": tuples}}]


def listed(client, operation, member, **request):
    return list(client.get_paginator(operation).paginate(**request).search(member))


class Controller:
    def __init__(self, cloud, credentials):
        self.ec2, self.elb, self.acm = (
            cloud.client(name, credentials=credentials) for name in ("ec2", "elbv2", "acm")
        )
        self.own = cloud.client("ec2")
        cloud.transact(lambda tx: create_default_vpc(tx, cloud.account, cloud.region))
        self.vpc = self.own.describe_vpcs()["Vpcs"][0]["VpcId"]
        self.subnets = [each["SubnetId"] for each in self.own.describe_subnets()["Subnets"]]

    def security_group(self, name, tags):
        specification = {"ResourceType": "security-group", "Tags": tag_list(tags)}
        return self.ec2.create_security_group(
            VpcId=self.vpc,
            GroupName=name,
            Description="[k8s] Managed SecurityGroup for LoadBalancer",
            TagSpecifications=[specification],
        )["GroupId"]

    def load_balancer(self, kind, subnets, groups):
        sent = {"Type": kind, "Scheme": "internet-facing", "IpAddressType": "ipv4"}
        sent["SecurityGroups"] = groups
        (balancer,) = self.elb.create_load_balancer(
            Name="k8s-default-shop-0123456789",
            SubnetMappings=[{"SubnetId": id} for id in subnets],
            Tags=tag_list(stack_tags("LoadBalancer")),
            **sent,
        )["LoadBalancers"]
        assert balancer["DNSName"]
        zones = [{"SubnetId": id} for id in subnets]
        assert holds(balancer, sent | {"VpcId": self.vpc, "AvailabilityZones": zones})
        return {"LoadBalancerArn": balancer["LoadBalancerArn"]}

    def target_group(self, name, **sent):
        sent = {
            "VpcId": self.vpc,
            "IpAddressType": "ipv4",
            "HealthCheckEnabled": True,
            "HealthCheckPort": "traffic-port",
        } | sent
        tags = tag_list(stack_tags(f"default/shop-{name}:80"))
        answer = self.elb.create_target_group(Name=f"k8s-default-{name}-012", Tags=tags, **sent)
        (group,) = answer["TargetGroups"]
        assert holds(group, sent), group
        return group["TargetGroupArn"]

    def listener(self, balancer, **sent):
        tags = tag_list(stack_tags(str(sent["Port"])))
        (listener,) = self.elb.create_listener(**balancer, Tags=tags, **sent)["Listeners"]
        assert holds(listener, sent), listener
        return {"ListenerArn": listener["ListenerArn"]}

    def set_attributes(self, kind, on, wanted):
        """It reads them, sends those that differ, and expects none to differ afterwards."""

        def current():
            answer = getattr(self.elb, f"describe_{kind}_attributes")(**on)
            return {each["Key"]: each["Value"] for each in answer["Attributes"]}

        assert wanted.keys() <= current().keys()
        getattr(self.elb, f"modify_{kind}_attributes")(**on, Attributes=tag_list(wanted))
        assert holds(current(), wanted)

    def tags_of(self, *arns):
        described = self.elb.describe_tags(ResourceArns=arns)["TagDescriptions"]
        return {d["ResourceArn"]: {t["Key"]: t["Value"] for t in d["Tags"]} for d in described}


@pytest.fixture
def controller(cloud):
    iam, sts, document = cloud.client("iam"), cloud.client("sts"), load_balancer_controller_policy()
    with session_of_a_role(iam, sts, document=document) as credentials:
        yield Controller(cloud, credentials)


def test_it_discovers_subnets_and_certificates(cloud, controller):
    ec2, acm, role_tag = controller.ec2, controller.acm, "kubernetes.io/role/elb"
    for id, value in zip(controller.subnets, ("1", ""), strict=False):
        controller.own.create_tags(Resources=[id], Tags=tag_list({role_tag: value}))
    wanted = filters({"vpc-id": [controller.vpc], f"tag:{role_tag}": ["", "1"]})
    subnets = listed(ec2, "describe_subnets", "Subnets", Filters=wanted)
    assert {each["SubnetId"] for each in subnets} == set(controller.subnets[:2])
    for subnet in subnets:
        assert subnet["AvailableIpAddressCount"] >= 8
        assert not subnet.get("OutpostArn")
        answer = ec2.describe_availability_zones(ZoneIds=[subnet["AvailabilityZoneId"]])
        zone = {"ZoneName": subnet["AvailabilityZone"], "ZoneType": "availability-zone"}
        assert holds(answer["AvailabilityZones"], [zone])
    (vpc,) = ec2.describe_vpcs(VpcIds=[controller.vpc])["Vpcs"]
    block = {"CidrBlock": vpc["CidrBlock"], "CidrBlockState": {"State": "associated"}}
    assert holds(vpc["CidrBlockAssociationSet"], [block])

    arn = cloud.client("acm").import_certificate(**made("a.io", "*.a.io").request)["CertificateArn"]
    request = {"CertificateStatuses": ["ISSUED"], "Includes": {"keyTypes": KEY_TYPES.split()}}
    assert listed(acm, "list_certificates", "*[].CertificateArn", **request) == [arn]
    detail = acm.describe_certificate(CertificateArn=arn)["Certificate"]
    assert (detail["Type"], detail["SubjectAlternativeNames"]) == ("IMPORTED", ["a.io", "*.a.io"])


def test_it_resolves_the_subnets_and_groups_that_annotations_name(controller):
    ec2, subnet = controller.ec2, controller.subnets[0]
    group = controller.own.create_security_group(GroupName="own", Description="own")["GroupId"]
    controller.own.create_tags(Resources=[subnet, group], Tags=tag_list({"Name": "edge"}))
    by_name = {"Filters": filters({"tag:Name": ["edge", "none"], "vpc-id": [controller.vpc]})}
    named = {"VpcId": controller.vpc, "Tags": tag_list({"Name": "edge"})}
    for request in (by_name, {"SubnetIds": [subnet]}):
        found = listed(ec2, "describe_subnets", "Subnets", **request)
        assert holds(found, [named | {"SubnetId": subnet}])
    for request in (by_name, {"GroupIds": [group]}):
        found = listed(ec2, "describe_security_groups", "SecurityGroups", **request)
        assert holds(found, [named | {"GroupId": group}])


def test_it_keeps_its_security_groups_and_no_others(controller):
    ec2 = controller.ec2
    shared = {CLUSTER_TAG: "demo", "elbv2.k8s.aws/resource": "backend-sg"}
    backend = controller.security_group("k8s-traffic-demo-0123456789", shared)
    front = controller.security_group("k8s-default-shop-0123456789", stack_tags("ManagedLB"))
    nodes = controller.own.create_security_group(GroupName="n", Description="n")["GroupId"]
    wanted = {"vpc-id": [controller.vpc]} | {f"tag:{k}": [v] for k, v in shared.items()}
    find = partial(listed, ec2, "describe_security_groups", "SecurityGroups")
    assert holds(find(Filters=filters(wanted)), [{"GroupId": backend}])
    assert len(find(Filters=filters({"tag-key": [CLUSTER_TAG]}))) == 2

    label = "elbv2.k8s.aws/targetGroupBinding=shared"
    ports = {"IpProtocol": "tcp", "FromPort": 80, "ToPort": 8080}
    from_all = ports | {"IpRanges": [{"CidrIp": "0.0.0.0/0", "Description": ""}]}
    from_backend = ports | {"UserIdGroupPairs": [{"GroupId": backend, "Description": label}]}
    ec2.authorize_security_group_ingress(GroupId=front, IpPermissions=[from_all])
    rule = {"GroupId": nodes, "IpPermissions": [from_backend]}
    ec2.authorize_security_group_ingress(**rule)
    assert holds(find(GroupIds=[nodes]), [rule])
    with refused("InvalidPermission.Duplicate"):
        ec2.authorize_security_group_ingress(**rule)
    with refused("DependencyViolation"):
        ec2.delete_security_group(GroupId=backend)
    # It revokes a permission as it read it.
    for group in find(GroupIds=[front, nodes]):
        ec2.revoke_security_group_ingress(
            GroupId=group["GroupId"], IpPermissions=group["IpPermissions"]
        )
    with refused("InvalidPermission.NotFound"):
        ec2.revoke_security_group_ingress(**rule)

    extra = {"Resources": [front], "Tags": tag_list({"team": "shop"})}
    ec2.create_tags(**extra)
    assert holds(find(Filters=filters({"tag:team": ["shop"]})), [{"GroupId": front}])
    ec2.delete_tags(**extra)
    with refused("UnauthorizedOperation"):
        ec2.delete_security_group(GroupId=nodes)
    for id in (front, backend):
        ec2.delete_security_group(GroupId=id)
    with refused("InvalidGroup.NotFound"):
        find(GroupIds=[backend])


def test_an_ingress_is_made_found_unchanged_changed_and_removed(cloud, controller):
    elb, own_acm = controller.elb, cloud.client("acm")
    main, extra = (
        {"CertificateArn": own_acm.import_certificate(**made(name).request)["CertificateArn"]}
        for name in ("a.example.com", "b.example.com")
    )
    front = controller.security_group("front", stack_tags("ManagedLBSecurityGroup"))
    checks = {
        "HealthCheckProtocol": "HTTP",
        "HealthCheckPath": "/",
        "Matcher": {"HttpCode": "200"},
        "HealthCheckIntervalSeconds": 15,
        "HealthCheckTimeoutSeconds": 5,
        "HealthyThresholdCount": 2,
        "UnhealthyThresholdCount": 2,
    }
    http = {"Protocol": "HTTP", "ProtocolVersion": "HTTP1"} | checks
    grpc = {"ProtocolVersion": "GRPC", "HealthCheckPath": "/AWS.ALB/healthcheck"}
    # A Service's named port has no one number, so its group's is 1.
    web = controller.target_group("web", TargetType="ip", Port=1, **http)
    old = controller.target_group("old", TargetType="instance", Port=31234, **http)
    grpc |= {"Matcher": {"GrpcCode": "12"}}
    rpc = controller.target_group("rpc", TargetType="ip", Port=9000, **http | grpc)
    drain = {"deregistration_delay.timeout_seconds": "30"}
    controller.set_attributes("target_group", {"TargetGroupArn": web}, drain)
    balancer = controller.load_balancer("application", controller.subnets[:1], [front])
    controller.set_attributes("load_balancer", balancer, {"idle_timeout.timeout_seconds": "120"})
    plain = controller.listener(balancer, Port=80, Protocol="HTTP", DefaultActions=[TO_HTTPS])
    tls = {"Port": 443, "Protocol": "HTTPS", "Certificates": [main], "SslPolicy": POLICY}
    secure = controller.listener(balancer, DefaultActions=[NOT_FOUND], **tls)
    elb.add_listener_certificates(**secure, Certificates=[extra])
    controller.set_attributes("listener", plain, {"routing.http.response.server.enabled": "false"})
    host = {"Field": "host-header", "HostHeaderConfig": {"Values": ["a.example.com"]}}
    path = {"Field": "path-pattern", "PathPatternConfig": {"Values": ["/api", "/api/*"]}}
    sent = {"Conditions": [host, path], "Actions": forward(web)}
    tags = tag_list(stack_tags("443:1"))
    (rule,) = elb.create_rule(**secure, Priority=1, Tags=tags, **sent)["Rules"]
    # It cannot list by tag, so each later pass reads everything.
    arns = listed(elb, "describe_load_balancers", "LoadBalancers[].LoadBalancerArn")
    arns += listed(elb, "describe_target_groups", "TargetGroups[].TargetGroupArn")
    arns += listed(elb, "describe_listeners", "Listeners[].ListenerArn", **balancer)
    assert [tags[CLUSTER_TAG] for tags in controller.tags_of(*arns).values()] == ["demo"] * 6
    rules = listed(elb, "describe_rules", "Rules", **secure)
    assert holds(rules, [sent | {"Priority": "1", "IsDefault": False}, {"IsDefault": True}])
    found = controller.tags_of(*(each["RuleArn"] for each in rules))
    assert (len(found), found[rule["RuleArn"]]) == (2, stack_tags("443:1"))
    served = listed(elb, "describe_listener_certificates", "Certificates", **secure)
    assert [each for each in served if not each["IsDefault"]] == [extra | {"IsDefault": False}]
    in_use = own_acm.describe_certificate(**extra)["Certificate"]["InUseBy"]
    assert in_use == [balancer["LoadBalancerArn"]]
    with refused("ResourceInUseException", balancer["LoadBalancerArn"]):
        own_acm.delete_certificate(**extra)

    for arn in (*arns, rule["RuleArn"]):
        elb.add_tags(ResourceArns=[arn], Tags=tag_list({"team": "shop"}))
        elb.remove_tags(ResourceArns=[arn], TagKeys=["team"])
    checks |= {"HealthCheckEnabled": True, "HealthCheckPort": "8081", "HealthCheckPath": "/ok"}
    assert holds(elb.modify_target_group(TargetGroupArn=web, **checks)["TargetGroups"], [checks])
    elb.set_security_groups(**balancer, SecurityGroups=[front])
    elb.set_subnets(**balancer, SubnetMappings=[{"SubnetId": id} for id in controller.subnets])
    elb.set_ip_address_type(**balancer, IpAddressType="ipv4")
    reservation = elb.describe_capacity_reservation(**balancer)
    assert reservation.get("CapacityReservationState", []) == []
    assert "MinimumLoadBalancerCapacity" not in reservation
    elb.modify_capacity_reservation(**balancer, ResetCapacityReservation=True)
    tls |= {"MutualAuthentication": {"Mode": "off"}, "DefaultActions": forward(rpc)}
    assert holds(elb.modify_listener(**secure, **tls)["Listeners"], [tls])
    conditions = {
        "http-header": {"HttpHeaderConfig": {"HttpHeaderName": "X-Beta", "Values": ["1"]}},
        "http-request-method": {"HttpRequestMethodConfig": {"Values": ["GET"]}},
        "query-string": {"QueryStringConfig": {"Values": [{"Key": "v", "Value": "2"}]}},
        "source-ip": {"SourceIpConfig": {"Values": ["10.0.0.0/8"]}},
    }
    sent = {
        "Conditions": [{"Field": field} | each for field, each in conditions.items()],
        "Actions": forward(web, old),
    }
    assert holds(elb.modify_rule(RuleArn=rule["RuleArn"], **sent)["Rules"], [sent])
    elb.remove_listener_certificates(**secure, Certificates=[extra])
    own_acm.delete_certificate(**extra)

    elb.delete_rule(RuleArn=rule["RuleArn"])
    elb.delete_listener(**plain)
    with refused("ResourceInUse"):
        elb.delete_target_group(TargetGroupArn=rpc)
    elb.delete_load_balancer(**balancer)
    own_acm.delete_certificate(**main)
    for arn in (web, old, rpc):
        elb.delete_target_group(TargetGroupArn=arn)
    with refused("TargetGroupNotFound"):
        elb.describe_target_health(TargetGroupArn=web)
    assert elb.describe_load_balancers()["LoadBalancers"] == []


def test_a_service_gets_a_network_load_balancer_and_its_targets(controller):
    elb = controller.elb
    front = controller.security_group("front", stack_tags("ManagedLBSecurityGroup"))
    checks = {
        "HealthCheckProtocol": "TCP",
        "HealthCheckIntervalSeconds": 10,
        "HealthCheckTimeoutSeconds": 10,
        "HealthyThresholdCount": 3,
        "UnhealthyThresholdCount": 3,
    }
    balancer = controller.load_balancer("network", controller.subnets[:2], [front])
    controller.set_attributes("load_balancer", balancer, {"deletion_protection.enabled": "true"})
    for port, protocol in ((53, "UDP"), (80, "TCP")):
        kind = {"Port": port, "Protocol": protocol}
        arn = controller.target_group(protocol.lower(), TargetType="ip", **kind, **checks)
        group = {"TargetGroupArn": arn}
        controller.set_attributes("target_group", group, {"proxy_protocol_v2.enabled": "false"})
        listener = controller.listener(balancer, DefaultActions=forward(arn), **kind)
    assert "Attributes" in elb.describe_listener_attributes(**listener)
    mappings = [{"SubnetId": id} for id in controller.subnets]
    elb.set_subnets(**balancer, SubnetMappings=mappings, EnablePrefixForIpv6SourceNat="off")

    # A TargetGroupBinding's webhook fills in what the user left out.
    facts = {"TargetType": "ip", "IpAddressType": "ipv4", "VpcId": controller.vpc} | group
    for request in ({"TargetGroupArns": [arn]}, {"Names": ["k8s-default-tcp-012"]}):
        assert holds(listed(elb, "describe_target_groups", "TargetGroups", **request), [facts])
    inside = {"Id": "172.31.0.77", "Port": 8080}
    outside = {"Id": "100.64.0.5", "Port": 8080, "AvailabilityZone": "all"}
    elb.register_targets(**group, Targets=[inside, outside])
    health = elb.describe_target_health(**group)["TargetHealthDescriptions"]
    assert holds(health, [{"Target": each, "TargetHealth": {}} for each in (inside, outside)])
    # These go back as they were read.
    targets = [each["Target"] for each in health]
    again = elb.describe_target_health(**group, Targets=targets)["TargetHealthDescriptions"]
    assert holds(again, [{"Target": each} for each in targets])
    elb.deregister_targets(**group, Targets=targets)
    left = elb.describe_target_health(**group)["TargetHealthDescriptions"]
    assert {each["TargetHealth"]["State"] for each in left} <= {"draining"}

    # It knows this refusal by its words, and then lifts the protection itself.
    with refused("OperationNotPermitted", "deletion protection"):
        elb.delete_load_balancer(**balancer)
    controller.set_attributes("load_balancer", balancer, {"deletion_protection.enabled": "false"})
    elb.delete_load_balancer(**balancer)


def test_nodes_become_targets_at_their_node_port(cloud, controller):
    run_machines(cloud)
    (instance,) = run(controller.own, SubnetId=controller.subnets[0])
    id = wait(controller.own, "instance_running", instance["InstanceId"])["InstanceId"]
    found = listed(
        controller.ec2, "describe_instances", "Reservations[].Instances", InstanceIds=[id]
    )
    assert holds(found, [[{"InstanceId": id, "VpcId": controller.vpc}]])
    arn = controller.target_group("nodes", TargetType="instance", Protocol="HTTP", Port=31234)
    targets = {"TargetGroupArn": arn, "Targets": [{"Id": id, "Port": 31234}]}
    controller.elb.register_targets(**targets)
    health = controller.elb.describe_target_health(TargetGroupArn=arn)["TargetHealthDescriptions"]
    assert holds(health, [{"Target": targets["Targets"][0], "TargetHealth": {"State": "unused"}}])
    # It hears of a node's end only after its instance has gone.
    controller.own.terminate_instances(InstanceIds=[id])
    wait(controller.own, "instance_terminated", id)
    controller.elb.deregister_targets(**targets)
