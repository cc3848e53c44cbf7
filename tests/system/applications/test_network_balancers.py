"""Real connections and datagrams through a network load balancer, to plain instances."""

import json
import select
import socket
from contextlib import closing

import pytest

from tests.support import target
from tests.support.balancers import (
    QUICK_CHECKS,
    SECONDS,
    Balancer,
    Group,
    Listener,
    eventually,
    forward,
    new_farm,
    pairs,
    untrusting,
)
from tests.support.clusters import where
from tests.support.installation import until
from tests.support.machines import CURL

DELAY = "deregistration_delay.timeout_seconds"
TERMINATE = "deregistration_delay.connection_termination.enabled"


@pytest.fixture(scope="module")
def farm(marram):
    with new_farm(marram) as made:
        yield made


@pytest.fixture(scope="module")
def balancer(farm):
    return Balancer(farm, Type="network")


def listen(farm, balancer, port, protocol="TCP", machines=None, **options):
    machines = machines or farm.machines
    group = Group(farm, machines, protocol, target.LINES, **options)
    listener = Listener(balancer, port, forward(group), protocol)
    return listener, group.wait("healthy", *machines)


def say(connection):
    """What the target saw. `own` is whether that was the client's own address."""
    connection.send(b"hello\n")
    seen = json.loads(connection.recv(1000))
    return seen | {"own": seen["client"] == connection.getsockname()[0]}


def datagrams(listener):
    made = socket.socket(type=socket.SOCK_DGRAM)
    made.settimeout(SECONDS)
    made.connect(listener.address)
    return made


def sample(connect, field, count=6):
    found = set()
    for _ in range(count):
        with closing(connect()) as connection:
            found.add(say(connection)[field])
    return found


def test_instances_see_the_clients_address_over_tcp_and_udp(farm, balancer):
    listener, _ = listen(farm, balancer, 53, "TCP_UDP")
    for connect in (listener.connect, lambda: datagrams(listener)):
        assert sample(connect, "own") == {True}
        assert sample(connect, "target") == set(farm.names)


def test_it_answers_in_a_zone_that_it_does_not_reach_targets_from(farm, balancer):
    listener, _ = listen(farm, balancer, 1008, "TCP_UDP")
    named = where("description", f"ELB *{balancer.id}") + where(
        "subnet-id", farm.network.subnets[1]
    )
    (second,) = farm.ec2.describe_network_interfaces(Filters=named)["NetworkInterfaces"]
    listener.address = second["Association"]["PublicIp"], 1008
    for connect in (listener.connect, lambda: datagrams(listener)):
        assert sample(connect, "own") == {True}


def test_a_flow_that_never_pauses_finds_its_first_target_and_then_the_next(farm, balancer):
    group = Group(farm, [], "UDP", target.LINES, attributes={DELAY: 0})
    listener = Listener(balancer, 1009, forward(group), "UDP")
    with datagrams(listener) as flow:
        flow.settimeout(0.2)
        with pytest.raises(OSError):
            say(flow)
        for machine in farm.machines:
            group.register(machine)
            eventually(lambda machine=machine: farm.names[say(flow)["target"]] == machine)
            group.deregister(machine)


def test_addresses_see_the_balancers_until_asked_and_no_connection_drops(farm, balancer):
    listener, group = listen(farm, balancer, 1000, TargetType="ip", attributes={TERMINATE: "true"})
    with closing(listener.connect()) as proxied:
        assert say(proxied)["client"].startswith("10.0.")
        group.set({"preserve_client_ip.enabled": "true"})
        eventually(lambda: sample(listener.connect, "own") == {True})
        with closing(listener.connect()) as passed:
            group.set({"preserve_client_ip.enabled": "false"})
            before = say(passed)
            eventually(lambda: sample(listener.connect, "own") == {False})
            assert say(passed) == before
            assert not say(proxied)["own"]


def test_tls_ends_at_the_balancer_and_still_keeps_the_clients_address(farm, balancer):
    group = Group(farm, farm.machines, "TCP", target.LINES)
    certificates = [{"CertificateArn": farm.certificate("a.example.com")[0]}]
    options = {"Certificates": certificates, "AlpnPolicy": ["HTTP2Preferred"]}
    listener = Listener(balancer, 443, forward(group), "TLS", **options)
    group.wait("healthy", *farm.machines)
    with closing(listener.connect(untrusting("http/1.1", "h2"))) as connection:
        assert connection.selected_alpn_protocol() == "h2"
        assert say(connection)["own"]


def test_the_proxy_protocol_names_the_client(farm, balancer):
    attributes = {"proxy_protocol_v2.enabled": "true"}
    listener, _ = listen(farm, balancer, 1001, TargetType="ip", attributes=attributes)
    with closing(listener.connect()) as connection:
        assert say(connection)["proxied_for"] == connection.getsockname()[0]


@pytest.mark.parametrize(("port", "kind"), [(1002, "instance"), (1003, "ip")])
def test_a_sticky_source_keeps_its_target(farm, balancer, port, kind):
    attributes = {"stickiness.enabled": "true", "stickiness.type": "source_ip"}
    listener, _ = listen(farm, balancer, port, TargetType=kind, attributes=attributes)
    assert len(sample(listener.connect, "target")) == 1


def test_packets_follow_health_and_an_unhealthy_targets_connections_end(farm, balancer):
    well, ill = farm.machines
    check = QUICK_CHECKS | {"HealthCheckProtocol": "HTTP", "HealthCheckPath": "/health/ill"}
    check["HealthCheckPort"] = str(target.HTTP)
    passed, group = listen(farm, balancer, 1004, "TCP_UDP", [ill], **check)
    proxied, other = listen(farm, balancer, 1005, machines=[ill], TargetType="ip", **check)
    with passed.connect() as one, proxied.connect() as two, datagrams(passed) as flow:
        assert {farm.names[say(each)["target"]] for each in (one, two, flow)} == {ill}
        for each in (group, other):
            each.register(well)
            each.wait("healthy", well)
        ill.sh("touch /run/ill")
        for each in (group, other):
            each.wait("unhealthy", ill)

        assert farm.names[say(flow)["target"]] == well
        for listener, connection in ((passed, one), (proxied, two)):
            assert {farm.names[name] for name in sample(listener.connect, "target")} == {well}
            with pytest.raises((ConnectionError, json.JSONDecodeError)):
                say(connection)


@pytest.mark.parametrize(("port", "terminate"), [(1006, "false"), (1007, "true")])
def test_a_drained_targets_connections_end_only_if_asked(farm, balancer, port, terminate):
    going, staying = farm.machines
    attributes = {DELAY: 0, TERMINATE: terminate}
    listener, group = listen(farm, balancer, port, machines=[going], attributes=attributes)
    with listener.connect() as connection:
        say(connection)
        group.deregister(going)
        group.wait("unused", going).register(staying)
        group.wait("healthy", staying)
        if terminate == "true":
            with pytest.raises(ConnectionError):
                say(connection)
        else:
            assert farm.names[say(connection)["target"]] == going


def test_one_with_no_group_lets_all_in_and_the_targets_groups_judge_the_client(farm):
    client, server = farm.machines
    inner = Balancer(farm, Type="network", Scheme="internal", SecurityGroups=[])
    Listener(inner, 80, forward(Group(farm, [server], "TCP")), "TCP")
    assert not client.reaches(inner.name)

    web = {"IpProtocol": "tcp", "FromPort": target.HTTP, "ToPort": target.HTTP}
    farm.admit(server.group, IpRanges=[{"CidrIp": "10.0.0.0/16"}], **web)
    until(lambda: client.reaches(inner.name))
    assert json.loads(client.sh(f"{CURL} -m30 {inner.name}"))["client"] == client.address
    assert json.loads(server.sh(f"{CURL} -m30 {inner.name}"))["client"] != server.address


@pytest.mark.slow
def test_a_silent_connection_ends_at_its_listeners_timeout(farm, balancer):
    hasty, brief = Balancer(farm, Type="network"), []
    for port, kind in ((1, "instance"), (2, "ip")):
        group = Group(farm, [], "TCP", target.LINES, TargetType=kind)
        brief.append(listener := Listener(hasty, port, forward(group), "TCP"))
        minute = pairs({"tcp.idle_timeout.seconds": 60})
        farm.elb.modify_listener_attributes(ListenerArn=listener.arn, Attributes=minute)
        group.register(*farm.machines)
        group.wait("healthy", *farm.machines)
    patient, _ = listen(farm, balancer, 1010)
    with patient.connect() as kept, brief[0].connect() as passed, brief[1].connect() as proxied:
        for connection in (kept, passed, proxied):
            say(connection)
        proxied.settimeout(60 + SECONDS)
        assert proxied.recv(1) == b""
        assert not select.select([passed], [], [], 1)[0], "the kernel forgets without a word"
        with pytest.raises(ConnectionError):
            say(passed)
        assert say(kept)
