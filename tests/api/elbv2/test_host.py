"""What a host makes of the records, and what it writes back, with no HAProxy."""

from marram.cloud.ec2.records import NetworkInterface
from marram.cloud.elb.observed import TargetHealth
from marram.cloud.elb.records import LoadBalancer, Target
from marram.host import balancer_health
from marram.host.balancer_network import plan_forwarding
from marram.host.balancer_plan import plan_balancer
from marram.host.vpc_plan import port_of
from tests.support.elb import attributes, forward

HEALTHY = {"state": "healthy", "reason": None, "description": None}


def planned(cloud):
    def plan(tx):
        ports = [port_of(tx, interface) for interface in tx.all(NetworkInterface)]
        return plan_forwarding(plan_balancer(tx, tx.find(LoadBalancer)), ports, {})

    return cloud.read(plan)


def test_the_kernel_remembers_a_connection_as_long_as_any_listener_may_keep_it(scene, elb, cloud):
    balancer, seen = scene.balancer(Type="network"), []
    scene.listener(balancer, forward(scene.group(Protocol="UDP")), Protocol="UDP", Port=53)
    proxied = scene.listener(balancer, forward(scene.group("tcp", Protocol="TCP")), Protocol="TCP")
    for seconds in ("60", "6000"):
        idle = attributes({"tcp.idle_timeout.seconds": seconds})
        elb.modify_listener_attributes(ListenerArn=proxied, Attributes=idle)
        seen.append(planned(cloud).idle_seconds)
    assert seen == [60, 6000]


def test_connections_end_with_their_target_and_not_with_a_change_of_group(scene, elb, cloud):
    old, new = (scene.group(name, Protocol="TCP_UDP") for name in ("old", "new"))
    listener = scene.listener(scene.balancer(Type="network"), forward(old), Protocol="TCP_UDP")
    delay = attributes({"deregistration_delay.timeout_seconds": "0"})
    elb.modify_target_group_attributes(TargetGroupArn=old, Attributes=delay)
    elb.register_targets(TargetGroupArn=old, Targets=[{"Id": "10.0.0.98"}, {"Id": "10.0.0.99"}])
    both = planned(cloud)
    elb.deregister_targets(TargetGroupArn=old, Targets=[{"Id": "10.0.0.98"}])
    one = planned(cloud)
    assert one.cut_since(both) == {("tcp", 80, "10.0.0.98", 80)}
    assert one.flows == {("udp", 80, "10.0.0.99", 80)}
    elb.modify_listener(ListenerArn=listener, DefaultActions=forward(new))
    assert not planned(cloud).cut_since(one)


def test_more_targets_have_their_health_than_one_transaction_can_read(
    scene, elb, cloud, monkeypatch
):
    many = [{"Id": "10.0.0.99", "Port": port} for port in range(1, 11)]
    elb.register_targets(TargetGroupArn=scene.group(), Targets=many)
    ids = [target.id for target in cloud.read(lambda tx: tx.all(Target))]
    monkeypatch.setattr("marram.store.sqlite.MAX_TRANSACTION_KEYS", 8)
    monkeypatch.setattr(balancer_health, "TARGETS_AT_ONCE", 2)
    for checked in (ids, ids[3:], []):
        health = dict.fromkeys([*checked, "deregistered"], HEALTHY)
        cloud.call(balancer_health.note_health(cloud.database, "balancer", health))
        assert {each.id for each in cloud.read(lambda tx: tx.all(TargetHealth))} == set(checked)
