"""What the controller writes to AWS, and what it leaves alone."""

import asyncio
import json

import pytest

from marram.guest.ingress.admission import patch_for
from marram.guest.ingress.names import INGRESS, Stack
from marram.guest.ingress.node_access import NodeAccess
from marram.kube.objects import manifest
from tests.support.certificates import made
from tests.support.ingress import ALB, PUBLIC_TAG, annotated, ingress, route, service
from tests.support.installation import until

SHARED = {"group.name": "shop"}

under_iam = pytest.mark.parametrize("world", [True], ids=["iam"], indirect=True)


@under_iam
def test_every_change_is_allowed_and_an_unchanged_pass_writes_nothing(world, cloud):
    acm = cloud.client("acm")
    one, two, three = (
        acm.import_certificate(**made(n, f"{n}.test").request)["CertificateArn"] for n in "abc"
    )
    header = {"httpHeaderName": "X-Tier", "values": ["Gold"]}
    said = {
        "listen-ports": '[{"HTTP": 80}, {"HTTPS": 443}]',
        "ssl-redirect": "443",
        "certificate-arn": f"{one},{two}",
        "tags": "team=a,old=1",
        "conditions.web": json.dumps([{"field": "http-header", "httpHeaderConfig": header}]),
    }
    assert world.apply(ingress("site", route("/a"), route("/b"), route("/c"), annotations=said))
    assert world.reconcile() == []
    said |= {
        "listen-ports": '[{"HTTPS": 443}]',
        "ssl-redirect": "",
        "certificate-arn": f"{two},{three}",
        "tags": "team=b",
        "subnets": world.network.subnets[1],
        "healthcheck-path": "/up",
        "load-balancer-attributes": "idle_timeout.timeout_seconds=90",
        "target-group-attributes": "stickiness.enabled=true,stickiness.type=lb_cookie",
        "listener-attributes.HTTPS-443": "routing.http.response.server.enabled=false",
    }
    site = ingress("site", route("/new"), route("/a", port="http"), route("/b"), annotations=said)
    writes = world.apply(site)
    assert (writes.count("create_rule"), writes.count("modify_rule")) == (1, 1)
    assert world.paths() == ["/new", "/a", "/b"]
    world.restart()
    assert world.reconcile() == []
    assert not world.warnings("site")
    world.kube.drop(site)
    world.settle()


@under_iam
def test_a_network_load_balancer_settles_too(world, cloud):
    arn = cloud.client("acm").import_certificate(**made("a", "a.test").request)["CertificateArn"]
    address = world.ec2.allocate_address()["AllocationId"]
    said = {"type": "nlb-ip", "scheme": "internet-facing", "ssl-cert": arn, "ssl-ports": "443"}
    said |= {"subnets": world.network.subnets[0], "eip-allocations": address, "proxy-protocol": "*"}
    ports = {"port": 443, "targetPort": 8080}, {"port": 53, "protocol": "UDP"}
    writes = world.apply(service("edge", *ports, type="LoadBalancer", annotations=said))
    assert writes.count("create_listener") == 2
    assert world.reconcile() == []
    assert not world.warnings("edge")


@under_iam
def test_an_ingress_in_the_shape_of_argo_cds(world, cloud):
    """The older class annotation, a found certificate, and gRPC by a header to a second Service."""
    cloud.client("acm").import_certificate(**made("a", "argo.test").request)
    header = {"httpHeaderName": "Content-Type", "values": ["application/grpc"]}
    said = {
        "backend-protocol": "HTTPS",
        "conditions.rpc": json.dumps([{"field": "http-header", "httpHeaderConfig": header}]) + "\n",
        "listen-ports": '[{"HTTP":80}, {"HTTPS":443}]',
        "ssl-redirect": "443",
    }
    paths = [route("/", name, 443)["http"]["paths"][0] for name in ("rpc", "ui")]
    rule = {"host": "argo.test", "http": {"paths": paths}}
    argo = ingress("argo", rule, annotations=said, tls=[{"hosts": ["argo.test"]}])
    argo["metadata"]["annotations"]["kubernetes.io/ingress.class"] = argo["spec"].pop(
        "ingressClassName"
    )
    https = {"name": "https", "port": 443, "targetPort": "server"}
    rpc = annotated(service("rpc", https), ALB, {"backend-protocol-version": "GRPC"})
    world.kube.view["IngressClass"].clear()
    world.apply(service("ui", https), rpc, argo)
    groups = world.elb.describe_target_groups()["TargetGroups"]
    assert {(g["Protocol"], g["ProtocolVersion"], len(g["LoadBalancerArns"])) for g in groups} == {
        ("HTTPS", "GRPC", 1),
        ("HTTPS", "HTTP1", 1),
    }
    assert not world.warnings("argo")


def test_a_kill_after_any_write_repeats_and_leaks_nothing(world):
    site = ingress("site", route("/"))
    world.kube.put(site)
    writes = world.reconcile_through_kills()
    assert len(writes) == len(set(writes))
    assert world.paths() == ["/*"]
    world.kube.drop(site)
    world.settle(world.reconcile_through_kills)


def test_a_refused_ingress_keeps_what_it_had_and_its_group_goes_on(world):
    def named(name, *paths, **said):
        return ingress(name, *map(route, paths), annotations=SHARED | said)

    world.apply(named("a", "/a"), named("b", "/b"))
    junk = manifest("elbv2.marram.internal/v1", "LoadBalancerCheckpoint", "junk", "shop")
    world.kube.put(junk | {"stack": "", "member": "{"})
    world.restart()
    world.apply(
        named("a", "/a1", "/" + "x" * 200),
        named("b", "/b", "/b2"),
        named("c", "/c", scheme="internal"),
    )
    assert world.paths() == ["/a", "/b", "/b2"]
    assert "CreateRule was refused" in world.warnings("a")
    assert "differ on scheme" in world.warnings("c")
    assert not world.warnings("b")
    world.reconcile()
    assert world.reconcile() == []
    world.kube.drop(named("b"))
    world.reconcile()
    assert world.paths() == ["/a"]
    assert "shop/b" not in world.kube.view["Ingress"]


def test_subnets_are_found_when_tagged_later_even_in_one_zone(world):
    first, second = world.network.subnets
    world.ec2.delete_tags(Resources=[first, second], Tags=[PUBLIC_TAG])
    assert world.apply(ingress("site", route("/"))) == []
    assert "is tagged kubernetes.io/role/elb=1" in world.warnings("site")
    world.ec2.create_tags(Resources=[second], Tags=[PUBLIC_TAG])
    world.reconcile()
    assert [zone["SubnetId"] for zone in world.balancers()[0]["AvailabilityZones"]] == [second]

    api = {"apiGroup": "elbv2.k8s.aws", "kind": "IngressClassParams", "name": "own"}
    spec = {"controller": "ingress.k8s.aws/alb", "parameters": api}
    world.apply(
        manifest("elbv2.k8s.aws/v1beta1", api["kind"], "own", spec={"subnets": {"ids": [first]}}),
        manifest("networking.k8s.io/v1", "IngressClass", "alb", spec=spec),
        ingress("site", route("/"), annotations={"subnets": second}),
    )
    assert [zone["SubnetId"] for zone in world.balancers()[0]["AvailabilityZones"]] == [first]


def test_neither_a_missing_class_nor_a_protected_deletion_takes_a_load_balancer_away(world):
    said = {"load-balancer-attributes": "deletion_protection.enabled=true,no.such=1"}
    site = ingress("site", route("/"), annotations=said)
    world.apply(site)
    assert "no.such has no effect" in world.warnings("site")
    world.kube.view["IngressClass"].clear()
    world.reconcile()
    assert "IngressClass alb does not exist" in world.warnings("site")
    world.kube.drop(site)
    world.reconcile()
    assert "the deletion waits" in world.warnings("site")
    assert world.paths() == ["/*"]

    # As for the controller of a later cluster of the same name.
    held = world.kube.view["Ingress"].pop("shop/site")
    waits = asyncio.run(world.stacks.reconcile(Stack(INGRESS, "shop/site").key))
    assert "DeleteLoadBalancer was refused" in waits
    world.apply(held, ingress("site"))
    assert not world.balancers()


def test_an_ingress_is_served_where_it_was_until_its_next_group_has_it(world):
    world.apply(ingress("site", route("/")))
    before = world.balancers()
    world.apply(ingress("site", route("/"), annotations=SHARED | {"subnets": "absent"}))
    assert world.balancers() == before
    world.apply(ingress("site", route("/"), annotations=SHARED))

    def finalizers():
        world.reconcile()
        return world.kube.view["Ingress"]["shop/site"]["metadata"]["finalizers"]

    until(lambda: finalizers() == ["group.ingress.k8s.aws/shop"])
    assert world.paths() == ["/*"]
    assert world.balancers() != before


def test_a_name_that_is_taken_is_not_adopted(world):
    said = {"load-balancer-name": "front"}
    world.apply(
        ingress("a", route("/a"), annotations=said), ingress("b", route("/b"), annotations=said)
    )
    assert world.paths() == ["/a"]
    assert "front" in world.warnings("b")


def test_a_binding_may_not_ask_for_endless_rules(world):
    peers = [{"ipBlock": {"cidr": "10.0.0.0/8"}}] * 20_000
    spec = {"networking": {"ingress": [{"from": peers, "ports": [{}] * 20_000}]}}
    world.kube.put(manifest("elbv2.k8s.aws/v1beta1", "TargetGroupBinding", "b", "shop", spec=spec))
    assert "more than 500 rules" in asyncio.run(NodeAccess(world.context).reconcile("all"))
    assert not world.aws.writes


def test_a_gated_pod_is_registered_before_it_is_ready_and_not_once_it_is_going(world):
    world.apply(ingress("site", route("/")))
    (binding,) = world.kube.view["TargetGroupBinding"].values()
    pod = manifest("v1", "Pod", "web-1", "shop", labels={"app": "web"}, spec={})
    (patch,) = patch_for(
        {"kind": {"kind": "Pod"}, "namespace": "shop", "object": pod}, world.kube.view
    )
    pod["spec"]["readinessGates"] = patch["value"]
    pod["status"] = {"conditions": [{"type": "ContainersReady", "status": "True"}]}
    endpoints = [
        {
            "addresses": [f"10.0.0.{n}0"],
            "conditions": {"ready": False},
            "targetRef": {"name": f"web-{n}"},
        }
        for n in (1, 2)
    ]
    slice = manifest("discovery.k8s.io/v1", "EndpointSlice", "web-x", "shop", addressType="IPv4")
    slice["metadata"]["labels"] = {"kubernetes.io/service-name": "web"}
    slice |= {"ports": [{"name": "http", "port": 8080}], "endpoints": endpoints}
    assert world.apply(pod, slice) == ["register_targets"]
    health = world.elb.describe_target_health(TargetGroupArn=binding["spec"]["targetGroupARN"])
    assert [each["Target"]["Id"] for each in health["TargetHealthDescriptions"]] == ["10.0.0.10"]
    assert world.kube.view["Pod"]["shop/web-1"]["status"]["conditions"][0]["status"] == "False"
    world.kube.view["Pod"]["shop/web-1"]["metadata"]["deletionTimestamp"] = "now"
    assert world.reconcile() == ["deregister_targets"]
    assert world.reconcile() == []
