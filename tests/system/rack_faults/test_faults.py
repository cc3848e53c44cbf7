"""A cluster on three hosts, while the leader among them is killed, and then cut off.

All three are in one zone, so that a volume can be attached on any.
"""

import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count, pairwise
from threading import Event

import pytest
from botocore.exceptions import ClientError

from marram.host.volume_files import volume_file
from tests.support.cloud import refused
from tests.support.clusters import Cluster, is_ready, name_of, public_network
from tests.support.installation import until
from tests.support.ledger import Ledger
from tests.support.rack import new_rack
from tests.support.store_clients import checked_history, client_of
from tests.support.volumes import Disk
from tests.system.conftest import scratch_folder

LONGEST_OUTAGE_SECONDS = 15
BULK_BYTES = 5_000_000
DEVICE = "/dev/xvdf"


@pytest.fixture(scope="module")
def rack(isolated_root):
    with scratch_folder() as folder, new_rack(folder, 3, "--zone", "a") as made:
        yield made


@pytest.fixture(scope="module")
def cluster(rack):
    first = rack.hosts[0]
    with first.entered():
        made = Cluster(first, "spread", public_network(first.client("ec2"))).wait()
        made.add_group("main", 3, "--subnets", made.network.subnets[0])
    return made


@dataclass
class Writes:
    acknowledged: set[str] = field(default_factory=set)
    times: list[float] = field(default_factory=list)

    @property
    def longest_outage(self):
        return max(later - earlier for earlier, later in pairwise(self.times))


@contextmanager
def writing(host, write):
    """Calls `write(name)` from that host, with a new name each time, while the block runs."""
    writes, over, prefix = Writes(), Event(), secrets.token_hex(3)

    def keep_writing():
        with host.entered():
            for name in (f"w{prefix}-{number}" for number in count()):
                with suppress(ClientError, AssertionError):
                    write(name)
                    writes.acknowledged.add(name)
                    writes.times.append(time.monotonic())
                if over.wait(0.5):
                    writes.times.append(time.monotonic())
                    return

    with ThreadPoolExecutor(1) as thread:
        writer = thread.submit(keep_writing)
        try:
            until(lambda: writes.times)
            yield writes
        finally:
            over.set()
        writer.result()


def nodes_by_host(rack, cluster):
    ids = {each["InstanceId"] for each in cluster.instances("main")}
    return {host: ids & host.sandboxes() for host in rack.hosts}


def ready_nodes(cluster):
    nodes = cluster.get("nodes", "--request-timeout=5s")["items"]
    return {node["spec"]["providerID"].rpartition("/")[2] for node in nodes if is_ready(node)}


def disk_away_from(rack, ec2, victim):
    """One whose data is on another host."""
    for _ in rack.hosts:
        disk = Disk(ec2, Size=1)
        if not volume_file(victim.site, disk.id).exists():
            return disk
    pytest.fail("Every volume went to one host.")


def attach(rack, disk, instance):
    """Returns the start of a command that runs there."""
    until(lambda: disk.state == "available")
    disk.attach(instance, DEVICE)
    host = rack.host_of(instance)
    return host.site.cache.runc, "--root", host.home.state / "runc", "exec", instance


def pods_reach_each_other(cluster):
    pods = cluster.web_pods()
    for pod, other in zip(pods, [*pods[1:], pods[0]], strict=True):
        url = f"http://{other['status']['podIP']}:8080"
        cluster.in_pod(other, f"head -c {BULK_BYTES} /dev/urandom >/tmp/bulk")
        said = cluster.in_pod(pod, f"wget -qO- {url}; wget -qO- {url}/bulk | wc -c")
        assert said.split() == [name_of(other), str(BULK_BYTES)]
    the_service_leads_to_each(cluster, pods)


def the_service_leads_to_each(cluster, pods):
    answers = cluster.in_pod(pods[0], "for n in $(seq 60); do wget -qO- web; done")
    assert set(answers.split()) == set(map(name_of, pods))
    return True


def test_the_cluster_is_spread_over_the_hosts_and_its_pods_reach_each_other(rack, cluster):
    (described,) = rack.hosts[0].status()["clusters"]
    assert {rack.host_of(each["id"]) for each in described["members"]} == set(rack.hosts)
    with rack.hosts[1].entered():
        assert [len(ids) for ids in nodes_by_host(rack, cluster).values()] == [1, 1, 1]
        # A new cluster's pods may be Ready before CoreDNS is, and before kube-proxy knows them.
        until(lambda: the_service_leads_to_each(cluster, cluster.web_pods()), 30)
        pods_reach_each_other(cluster)


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("fault", "repair"), [("kill", "revive"), ("cut_off", "heal")])
def test_the_loss_of_the_leading_host(rack, cluster, fault, repair):
    rack.settle()
    victim = rack.leader()
    witness, other = (host for host in rack.hosts if host is not victim)
    # Those on a host that is only cut off go on asking, and must be told nothing false.
    racers = [witness, other, *([victim] if fault == "cut_off" else [])]

    with witness.entered(), ExitStack() as clients:
        ec2, iam, ledger = witness.client("ec2"), witness.client("iam"), Ledger()
        nodes = nodes_by_host(rack, cluster)
        doomed, kept = nodes[victim], nodes[witness] | nodes[other]
        disk = disk_away_from(rack, ec2, victim)
        stale_writer = ledger.write(attach(rack, disk, min(doomed)), DEVICE)

        def make_map(name):
            cluster.kubectl("create", "configmap", name, "--request-timeout=3s")

        users = clients.enter_context(writing(witness, lambda name: iam.create_user(UserName=name)))
        maps = clients.enter_context(writing(other, make_map))
        connects = [client_of(host.home) for host in racers]
        history = clients.enter_context(checked_history(connects, [h.entered for h in racers]))

        getattr(victim, fault)()
        struck = time.monotonic()
        if fault == "cut_off":
            with victim.entered(), refused("ServiceUnavailable", "quorum", 503):
                victim.client("iam").create_user(UserName="unheard")
            assert victim.in_machine(min(doomed), "pidof kubelet")

        until(lambda: len(ready := ready_nodes(cluster)) == 3 and not ready & doomed, 240)
        replaced = time.monotonic()
        assert kept <= ready_nodes(cluster)
        assert witness.hosts()[victim.address]["state"] == "lost"
        place = attach(rack, disk, min(kept))
        writer = ledger.write(place, DEVICE)

        getattr(victim, repair)()
        until(lambda: not doomed & victim.sandboxes())
        assert not any(map(victim.processes, doomed))
        rack.settle()
        until(lambda: all(m["serving"] for m in witness.status()["clusters"][0]["members"]))
        writer.goes_on()
        clients.close()

        assert stale_writer.has_ended
        ledger.check(place, DEVICE)
        disk.detach()

    with victim.entered():
        listed = victim.client("iam").get_paginator("list_users").paginate().build_full_result()
        assert users.acknowledged <= {user["UserName"] for user in listed["Users"]}
        assert maps.acknowledged <= set(map(name_of, cluster.get("configmaps")["items"]))
        pods_reach_each_other(cluster)
    print(
        f"{fault}: the API was out for {users.longest_outage:.1f} s and kubectl for "
        f"{maps.longest_outage:.1f} s, and nodes were replaced in {replaced - struck:.0f} s."
    )
    assert history.acknowledged(since=struck)
    assert max(users.longest_outage, maps.longest_outage) < LONGEST_OUTAGE_SECONDS
