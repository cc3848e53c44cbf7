"""Plain LoadBalancer Services, and what a deleted cluster takes with it and leaves."""

from itertools import permutations

import pytest

from marram.cloud.eks.leftovers import CONTROLLER_TAG, leftover_volumes
from marram.cloud.eks.nodes import Node
from marram.cloud.eks.services import PREFIX
from marram.cloud.elb.records import LoadBalancer, TargetGroup
from marram.controllers.nodes import EXCLUDING_LABEL
from marram.kube.objects import manifest
from tests.support.certificates import made
from tests.support.clusters import where

WEB = {"protocol": "TCP", "port": 80, "nodePort": 30080}


class Services:
    def __init__(self, site):
        self.site, self.elb = site, site.cloud.client("elbv2")
        self.gateway = site.ec2.create_internet_gateway()["InternetGateway"]["InternetGatewayId"]
        site.ec2.attach_internet_gateway(InternetGatewayId=self.gateway, VpcId=site.vpc)
        self.node_group = site.active_cluster()["resourcesVpcConfig"]["clusterSecurityGroupId"]
        self.kube = site.kube()

    def route_out(self):
        ec2 = self.site.ec2
        (table,) = ec2.describe_route_tables(Filters=where("vpc-id", self.site.vpc))["RouteTables"]
        route = {"DestinationCidrBlock": "0.0.0.0/0", "GatewayId": self.gateway}
        ec2.create_route(RouteTableId=table["RouteTableId"], **route)

    def put(self, name="web", annotations=(), **spec):
        spec = {"type": "LoadBalancer", "ports": [WEB]} | spec
        service = manifest("v1", "Service", name, "shop", spec=spec)
        service["metadata"]["annotations"] = {PREFIX + k: v for k, v in dict(annotations).items()}
        self.site.cloud.read(lambda _: self.kube.put_service(service))

    def exclude(self, instance):
        self.kube.put_node(instance.hostname, f"aws:///{instance.zone}/{instance.id}")
        self.kube.nodes[instance.hostname]["metadata"]["labels"] = {EXCLUDING_LABEL: ""}

    def hostname(self, name="web"):
        shown = self.kube.services[name]["status"].get("loadBalancer", {}).get("ingress")
        return shown[0]["hostname"] if shown else ""

    def balancers(self):
        return self.elb.describe_load_balancers()["LoadBalancers"]

    def listeners(self):
        arn = self.balancers()[0]["LoadBalancerArn"]
        listed = self.elb.describe_listeners(LoadBalancerArn=arn)["Listeners"]
        return {(each["Protocol"], each["Port"]) for each in listed}

    def targets(self, group):
        health = self.elb.describe_target_health(TargetGroupArn=group["TargetGroupArn"])
        return {
            each["Target"]["Id"]
            for each in health["TargetHealthDescriptions"]
            if each["TargetHealth"]["State"] != "draining"
        }

    def openings(self, group):
        rules = self.site.ec2.describe_security_group_rules(Filters=where("group-id", group))
        return {
            (rule["IpProtocol"], rule["FromPort"], rule.get("CidrIpv4"))
            for rule in rules["SecurityGroupRules"]
            if rule["IpProtocol"] != "-1"
        }

    def warned(self, text):
        return self.site.until(lambda: [e for e in self.kube.created if text in e["message"]])


@pytest.fixture
def services(site):
    return Services(site)


def test_a_service_gets_a_balancer_that_follows_it_and_goes_with_it(site, services):
    site.active_group()
    before = site.lasting_keys()
    services.put(loadBalancerSourceRanges=[" 192.0.2.7/24", "::/0"])
    services.warned("has a route to an internet gateway")
    services.route_out()
    hostname = site.until(services.hostname)
    (balancer,) = services.balancers()
    assert (balancer["DNSName"], balancer["Scheme"]) == (hostname, "internet-facing")
    assert services.openings(balancer["SecurityGroups"][0]) == {("tcp", 80, "192.0.2.0/24")}
    assert services.openings(services.node_group) == {("tcp", 30080, None), ("tcp", 10256, None)}
    (group,) = services.elb.describe_target_groups()["TargetGroups"]
    excluded, other = site.instances()
    assert services.targets(group) == {excluded.id, other.id}
    site.cloud.read(lambda _: services.exclude(excluded))
    site.until(lambda: services.targets(group) == {other.id})

    dns = [{"protocol": each, "port": 53, "nodePort": 30053} for each in ("TCP", "UDP")]
    services.put(ports=dns, healthCheckNodePort=31000)
    site.until(lambda: services.listeners() == {("TCP_UDP", 53)})
    assert {port for _, port, _ in services.openings(services.node_group)} == {30053, 31000}
    (group,) = services.elb.describe_target_groups()["TargetGroups"]
    assert (group["HealthCheckPort"], services.hostname()) == ("31000", hostname)

    services.put(annotations={"internal": "true", "subnets": "absent"})
    site.until(lambda: not services.hostname())
    services.put(annotations={"internal": "true"})
    site.until(lambda: services.hostname().startswith("internal-"))
    site.cloud.read(lambda _: services.kube.drop_service("web"))
    site.until(lambda: site.lasting_keys() == before)


def test_a_bad_service_keeps_what_it_had_is_told_why_once_and_stops_no_other(site, services):
    services.route_out()
    services.put(annotations={"scheme": "internal"})
    first = site.until(services.hostname)
    services.put(annotations={"scheme": "intrnal"})
    services.put("ranged", loadBalancerSourceRanges=["office"])
    services.put("wide", ports=[WEB | {"port": 1 + n} for n in range(51)])
    services.put("picky", loadBalancerSourceRanges=["10.0.0.0/8"] * 501)
    services.put("far", {"subnets": "subnet-none,"})
    services.put("secure", {"ssl-cert": "arn:none"})
    services.put("sctp", ports=[WEB | {"protocol": "SCTP"}])
    services.put("claimed", {"type": "external"})
    services.put("classed", loadBalancerClass="service.k8s.aws/nlb")
    services.put("fine", {"proxy-protocol": "*"})
    site.until(lambda: services.hostname("fine"))
    for cause in (
        "'intrnal'",
        "'office'",
        "51 ports",
        "501 rules",
        "'subnet-none'",
        "'arn:none'",
        "SCTP",
        "proxy-protocol has no effect",
    ):
        assert len(services.warned(cause)) == 1
    names = {each["DNSName"] for each in services.balancers()}
    assert names == {first, services.hostname("fine")}
    assert services.hostname() == first


def test_a_tls_balancer_stays_in_its_subnets_when_better_ones_come(site, services):
    acm = site.cloud.client("acm")
    arn = acm.import_certificate(**made("a", "a.test").request)["CertificateArn"]
    services.put(annotations={"internal": "1", "ssl-cert": arn, "backend-protocol": "https"})
    site.until(services.hostname)
    (group,) = services.elb.describe_target_groups()["TargetGroups"]
    assert (services.listeners(), group["Protocol"]) == ({("TLS", 80)}, "TLS")

    def subnets():
        return {zone["SubnetId"] for zone in services.balancers()[0]["AvailabilityZones"]}

    better = site.new_subnet(site.vpc, "10.0.8.0/24", "a")
    role = {"Key": "kubernetes.io/role/internal-elb", "Value": "1"}
    site.ec2.create_tags(Resources=[better], Tags=[role])
    further = site.new_subnet(site.vpc, "10.0.9.0/24", "c")
    site.until(lambda: further in subnets())
    assert subnets() == {*site.subnets, further}


def test_a_terminated_nodes_pods_and_volumes_are_let_go_at_once(site):
    site.active_cluster()
    site.active_group(size=1)
    (instance,), kube, deleted = site.instances(), site.kube(), []
    pod = {"metadata": {"name": "db-0", "namespace": "shop", "uid": "1"}}
    on_node = f"/api/v1/pods?fieldSelector=spec.nodeName={instance.hostname}"
    kube.objects[on_node], delete = {"kind": "PodList", "items": [pod]}, kube.delete

    async def noting(path, uid, at_once=False):
        deleted.append((path.rpartition("/")[2], at_once))
        await delete(path, uid)

    kube.delete = noting
    site.delete_group()
    site.until(lambda: len(deleted) == 2)
    assert deleted == [(instance.hostname, False), ("db-0", True)]
    assert {"volumesInUse": None} in [changes.get("status") for _, changes in kube.patches]
    assert not site.record(Node)


def _as_a_controller_makes(site, services, name, cluster, stack="ingress.k8s.aws/stack"):
    ec2, elb = site.ec2, services.elb
    tags = [{"Key": "elbv2.k8s.aws/cluster", "Value": cluster}, {"Key": stack, "Value": name}]
    group = ec2.create_security_group(
        GroupName=name,
        Description=name,
        VpcId=site.vpc,
        TagSpecifications=[{"ResourceType": "security-group", "Tags": tags}],
    )["GroupId"]
    (balancer,) = elb.create_load_balancer(
        Name=name, Subnets=site.subnets, SecurityGroups=[group], Tags=tags
    )["LoadBalancers"]
    (targets,) = elb.create_target_group(
        Name=name, Protocol="HTTP", Port=80, VpcId=site.vpc, Tags=tags
    )["TargetGroups"]
    forward = {"Type": "forward", "TargetGroupArn": targets["TargetGroupArn"]}
    arn = balancer["LoadBalancerArn"]
    elb.create_listener(LoadBalancerArn=arn, Protocol="HTTP", Port=80, DefaultActions=[forward])
    return arn, group


def test_c2_marrams_groups_go_though_they_name_each_other_and_then_the_vpc_can(site, services):
    services.route_out()
    services.put()
    site.until(services.hostname)
    (plain,) = site.record(LoadBalancer).group_ids
    _, controllers = _as_a_controller_makes(site, services, "ours", "demo")
    for group, peer in permutations([services.node_group, plain, controllers], 2):
        rule = {"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": peer}]}
        site.ec2.authorize_security_group_ingress(GroupId=group, IpPermissions=[rule])

    site.delete_cluster()
    site.ec2.detach_internet_gateway(InternetGatewayId=services.gateway, VpcId=site.vpc)
    for subnet in site.subnets:
        site.ec2.delete_subnet(SubnetId=subnet)
    site.ec2.delete_vpc(VpcId=site.vpc)
    assert not site.ec2.describe_security_groups()["SecurityGroups"]


def test_c3_a_deleted_cluster_takes_its_own_balancers_groups_and_rules(site, services):
    services.route_out()
    _as_a_controller_makes(site, services, "others", "another")
    _as_a_controller_makes(site, services, "terraformed", "demo", stack="team")
    protected, _ = _as_a_controller_makes(site, services, "protected", "demo")
    protection = {"Key": "deletion_protection.enabled", "Value": "true"}
    services.elb.modify_load_balancer_attributes(LoadBalancerArn=protected, Attributes=[protection])
    nodes = site.ec2.create_security_group(GroupName="nodes", Description="n", VpcId=site.vpc)
    ec2_kinds = ("security-group", "network-interface")
    before = {key for key in site.lasting_keys() if key.startswith(ec2_kinds)}

    _, group = _as_a_controller_makes(site, services, "ours", "demo")
    peer = {"GroupId": group, "Description": "elbv2.k8s.aws/targetGroupBinding=shared"}
    rule = {"IpProtocol": "tcp", "FromPort": 80, "ToPort": 80, "UserIdGroupPairs": [peer]}
    site.ec2.authorize_security_group_ingress(GroupId=nodes["GroupId"], IpPermissions=[rule])
    services.put()
    site.until(services.hostname)

    # A rule of the user's holds the deletion up, while a controller makes one more.
    (plain,) = site.record(LoadBalancer, dns_name=services.hostname()).group_ids
    block = {"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": plain}]}
    blocking = {"GroupId": nodes["GroupId"], "IpPermissions": [block]}
    site.ec2.authorize_security_group_ingress(**blocking)
    (issue,) = site.eks.delete_cluster(name="demo")["cluster"]["health"]["issues"]
    assert plain in issue["resourceIds"]
    late = [{"Key": key, "Value": "demo"} for key in (CONTROLLER_TAG, "service.k8s.aws/stack")]
    services.elb.create_load_balancer(Name="late", Type="network", Subnets=site.subnets, Tags=late)
    site.until(lambda: not site.record(LoadBalancer, name="late"))
    site.ec2.revoke_security_group_ingress(**blocking)
    site.until(lambda: not site.eks.list_clusters()["clusters"])
    for kind in (LoadBalancer, TargetGroup):
        left = site.cloud.read(lambda tx, kind=kind: tx.all(kind))
        assert [each.name for each in left] == ["others", "terraformed", "protected"]
    assert {key for key in site.lasting_keys() if key.startswith(ec2_kinds)} < before


def test_c6_only_a_deleted_clusters_volumes_are_reported(site):
    def volume(*tags):
        tagged = [{"ResourceType": "volume", "Tags": list(tags)}] if tags else []
        made = site.ec2.create_volume(
            Size=1, AvailabilityZone="us-east-1a", TagSpecifications=tagged
        )
        return made["VolumeId"]

    def reported():
        return site.cloud.read(lambda tx: [(v.id, name) for v, name in leftover_volumes(tx)])

    names = ("demo", "demo-2")
    for name in names:
        site.active_cluster(name)
    ours, _ = (volume({"Key": f"kubernetes.io/cluster/{name}", "Value": "owned"}) for name in names)
    volume()
    assert reported() == []
    site.delete_cluster()
    assert reported() == [(ours, "demo")]
    site.active_cluster()
    assert reported() == [(ours, "demo")]
