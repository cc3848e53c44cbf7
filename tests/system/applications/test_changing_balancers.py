"""What an application load balancer's clients see of health, draining, changes and crashes."""

import json
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from tests.support.balancers import (
    QUICK_CHECKS,
    SECONDS,
    Balancer,
    Group,
    Listener,
    eventually,
    forward,
    new_farm,
    path_is,
    request,
)
from tests.support.installation import is_alive, until

IDLE = "idle_timeout.timeout_seconds"
DELAY = "deregistration_delay.timeout_seconds"


@pytest.fixture(scope="module")
def farm(marram):
    with new_farm(marram) as made:
        yield made


@pytest.fixture(scope="module")
def balancer(farm):
    made = Balancer(farm)
    made.set({IDLE: 3000})
    return made


def websocket(listener):
    url = "ws://{}:{}/".format(*listener.address)
    return connect(url, proxy=None, open_timeout=SECONDS, ping_interval=None)


def echoes(socket):
    socket.send("hello")
    return socket.recv(SECONDS) == "hello"


@contextmanager
def steady_load(listener, pause=0.002):
    """One client keeps its connection, and one opens a new one each time. Neither may fail."""
    done = threading.Event()

    def keep_asking(get):
        statuses = [get().status]
        while not done.wait(pause):
            statuses.append(get().status)
        return set(statuses)

    with closing(listener.connect()) as kept, ThreadPoolExecutor() as pool:
        clients = [pool.submit(keep_asking, get) for get in (listener.get, lambda: request(kept))]
        try:
            yield
        finally:
            done.set()
        assert [client.result() for client in clients] == [{200}, {200}]


def test_health_is_observed_with_its_reason_and_all_unhealthy_fails_open(farm, balancer):
    well, ill = farm.machines
    some = Group(farm, farm.machines, HealthCheckPath="/health/ill", **QUICK_CHECKS)
    failing = {
        "Target.ResponseCodeMismatch": {"Matcher": {"HttpCode": "201-299"}},
        "Target.FailedHealthChecks": {"HealthCheckPort": "1"},
        "Target.Timeout": {"HealthCheckPath": "/never"},
    }
    groups = {r: Group(farm, farm.machines, **QUICK_CHECKS, **how) for r, how in failing.items()}
    listener = Listener(balancer, 80, forward(some))
    listener.rule(forward(*groups.values()), path_is("/open"))
    some.wait("healthy", well, ill)

    ill.sh("touch /run/ill")
    some.wait("unhealthy", ill)
    assert "[500]" in some.health(ill)["Description"]
    for reason, group in groups.items():
        assert group.wait("unhealthy", well, ill).health(well)["Reason"] == reason
    assert listener.targets(40, path="/open") == set(farm.names)
    # A reload forgets nothing.
    assert {farm.names[name] for name in listener.settle().targets()} == {well}
    assert some.health(ill)["State"] == "unhealthy"

    ill.sh("rm /run/ill")
    some.wait("healthy", ill)
    assert listener.targets() == set(farm.names)


def test_a_new_target_is_healthy_after_one_good_check_however_long_the_interval(farm, balancer):
    late = farm.machines[0]
    late.sh("touch /run/late")
    group = Group(farm, [late], HealthCheckPath="/health/late", HealthCheckIntervalSeconds=300)
    Listener(balancer, 81, forward(group)).settle()
    assert group.health(late)["State"] == "initial"
    late.sh("rm /run/late")
    group.wait("healthy", late)


def test_no_change_drops_a_connection_or_a_request(farm, balancer):
    first, second = farm.machines
    old, new = Group(farm, [first], attributes={DELAY: 3600}), Group(farm, [second])
    listener = Listener(balancer, 82, forward(old)).settle()
    with closing(listener.connect()) as idle, websocket(listener) as socket, steady_load(listener):
        client = json.loads(request(idle).text)["headers"]["x-forwarded-for"]
        for coming, going in ((second, first), (first, second), (second, first)):
            old.register(coming)
            old.wait("healthy", coming).deregister(going)
            listener.settle()
        old.set({"load_balancing.algorithm.type": "least_outstanding_requests"})
        balancer.set({IDLE: 4000})
        farm.elb.modify_listener(ListenerArn=listener.arn, DefaultActions=[forward(new)])
        listener.settle()

        assert echoes(socket)
        # The connection is from before it all, and yet follows the newest rules.
        seen = json.loads(request(idle).text)
        assert (farm.names[seen["target"]], seen["headers"]["x-forwarded-for"]) == (second, client)


def test_a_draining_target_gets_nothing_new_and_is_cut_off_at_its_deadline(farm, balancer):
    patient, hasty = (Group(farm, farm.machines[:1], attributes={DELAY: s}) for s in (3600, 1))
    listeners = [Listener(balancer, 83, forward(patient)), Listener(balancer, 84, forward(hasty))]
    with (
        websocket(listeners[1].settle()) as before_a_reload,
        websocket(listeners[1].settle()) as after_it,
        websocket(listeners[0]) as draining,
    ):
        for group in (patient, hasty):
            group.deregister(farm.machines[0])
        for socket in (before_a_reload, after_it):
            with pytest.raises(ConnectionClosed):
                socket.recv(SECONDS)
        assert patient.health(farm.machines[0])["State"] == "draining"
        assert listeners[0].get().status == 503
        assert echoes(draining)


def test_a_change_that_fails_names_its_cause_and_holds_up_no_target(marram, farm, balancer):
    first, second = farm.machines
    group = Group(farm, [first])
    working = Listener(balancer, 86, forward(group)).settle()
    with marram.site.namespace(f"elb-{balancer.id}").listen("0.0.0.0", 87):
        blocked = Listener(balancer, 87, forward(group))
        until(lambda: balancer.state()["Code"] == "active_impaired")
        assert "Address already in use" in balancer.state()["Reason"]
        group.register(second)
        until(lambda: working.targets() == set(farm.names))
    until(lambda: balancer.state()["Code"] == "active")
    assert blocked.seen()


def test_it_serves_while_the_service_is_dead_and_is_adopted_afterwards(marram, farm, balancer):
    group = Group(farm, farm.machines)
    listener = Listener(balancer, 85, forward(group)).settle()
    group.wait("healthy", *farm.machines)
    with websocket(listener) as socket, steady_load(listener, pause=0.05):
        service = marram.status()["pid"]
        os.kill(service, signal.SIGKILL)
        try:
            until(lambda: not is_alive(service))
            assert listener.targets(20) == set(farm.names)
        finally:
            marram.marram("up")
        assert {group.health(each)["State"] for each in farm.machines} == {"healthy"}
        listener.settle()
        assert echoes(socket)


@pytest.mark.parametrize("program", ["haproxy", "python3"])
def test_it_comes_back_from_a_crash(marram, farm, program):
    own, group = Balancer(farm), Group(farm, farm.machines)
    listener = Listener(own, 80, forward(group))
    group.wait("healthy", *farm.machines)
    pids = marram.processes(f"elb-{own.id}")
    victim = min(pid for pid in pids if program in Path(f"/proc/{pid}/comm").read_text())
    os.kill(victim, signal.SIGKILL)
    until(lambda: marram.processes(f"elb-{own.id}") - pids)
    eventually(lambda: listener.targets() == set(farm.names))
    until(lambda: own.state() == {"Code": "active"})
