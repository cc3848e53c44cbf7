"""One soak: a cluster under load, the kills, and then the proof that they did no harm."""

import itertools
import os
import signal
import time
from collections import Counter
from contextlib import suppress
from functools import partial
from random import Random

from marram.daemon import lock
from marram.kube.objects import manifest
from tests.soak.load import ConfigMaps, Load, LogGroups, Machines
from tests.soak.victims import CONTROL_PLANE, PROGRAMS, SERVICE, pids_of, victims
from tests.support.clusters import BUSYBOX, Cluster, is_ready, public_network
from tests.support.host_state import cgroups_of, host_state, loop_devices_of
from tests.support.installation import is_alive, until

GROUP = "nodes"
LONGEST_PAUSE_SECONDS = 1.5
KILLS_TO_A_RESIZE = 20
LEFT_DOWN_SHARE = 0.3
"""So often, the service stays down through the next kill."""
PATIENCE_SECONDS = 300


class Soak:
    def __init__(self, marram, seed):
        self._marram, self._seed = marram, seed
        self._began = time.monotonic()
        self._size = 1
        self._killed = Counter()
        self._writes_at_kill = {}

    def run(self, kills):
        marram, before = self._marram, host_state()
        marram.marram("up")
        network = public_network(marram.client("ec2"))
        self._cluster = Cluster(marram, "soak", network).wait()
        self._cluster.add_group(GROUP, self._size)
        self._cluster.apply(*_application())
        self._aws, self._kubernetes = LogGroups(marram), ConfigMaps(self._cluster)
        writers = self._aws, self._kubernetes, Machines(marram, network.subnets[0])
        self._say("The cluster is up.")

        with Load(writers) as load:
            self._kill_all(kills, load)
            self._start_service()
        self._say(f"Killed {', '.join(f'{name} {n} times' for name, n in self._killed.items())}.")
        until(self._has_converged, PATIENCE_SECONDS)
        self._say("Everything has converged.")
        for writer in writers:
            writer.check()
            counts = f"{writer.acknowledged} writes acknowledged, {writer.unanswered} unanswered"
            self._say(f"{writer.title}: {counts}, none lost.")
        assert "request failed" not in marram.home.log.read_text(), "A request got a 5xx."

        self._cluster.delete()
        until(self._holds_only_its_own)
        self._destroy(before)
        self._say("The host is clean.")

    def _kill_all(self, kills, load):
        # What is drawn while waiting must not change the order of the victims.
        order, random = Random(self._seed), Random(self._seed)
        for number, victim in enumerate(itertools.islice(victims(order), kills), 1):
            if number % KILLS_TO_A_RESIZE == KILLS_TO_A_RESIZE // 2:
                self._resize()
            pause, left_down = order.uniform(0, LONGEST_PAUSE_SECONDS), order.random()
            time.sleep(pause)
            pids = until(lambda name=victim: self._ripe(name, random, load), PATIENCE_SECONDS)
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            until(partial(self._have_ended, pids))
            self._killed[victim] += 1
            if ledger := self._ledger_of(victim):
                self._writes_at_kill[ledger] = ledger.acknowledged
            self._say(f"Kill {number}: {victim}.")
            if victim != SERVICE or left_down > LEFT_DOWN_SHARE:
                self._start_service()

    def _have_ended(self, pids):
        # A dying process keeps its lock and its sockets for a moment after its program has gone.
        return not any(map(is_alive, pids)) and lock.holder(self._marram.home) not in pids

    def _ripe(self, victim, random, load):
        """Its pids, once it has acknowledged a write since it was last killed."""
        try:
            load.raise_failures()
        except AssertionError as failure:
            raise RuntimeError("A client failed.") from failure
        ledger = self._ledger_of(victim)
        has_worked = not ledger or ledger.acknowledged > self._writes_at_kill.get(ledger, 0) + 1
        if not (pids := has_worked and pids_of(self._marram, victim, random)):
            self._start_service()
        return pids

    def _ledger_of(self, victim):
        ledgers = {SERVICE: self._aws, CONTROL_PLANE: self._kubernetes}
        return ledgers.get(PROGRAMS.get(victim, victim))

    def _start_service(self):
        if not lock.holder(self._marram.home):
            self._marram.marram("up")

    def _resize(self):
        self._start_service()
        self._size = 3 - self._size
        self._cluster.eks.update_nodegroup_config(
            clusterName=self._cluster.name,
            nodegroupName=GROUP,
            scalingConfig={"desiredSize": self._size},
        )

    def _has_converged(self):
        cluster = self._cluster
        assert self._marram.status()["waiting"] == []
        for described in (cluster.describe(), cluster.group(GROUP)):
            assert (described["status"], described["health"]["issues"]) == ("ACTIVE", [])
        ids, nodes = sorted(i["InstanceId"] for i in cluster.instances(GROUP)), cluster.nodes()
        assert len(ids) == self._size and all(map(is_ready, nodes))
        assert sorted(node["spec"]["providerID"].rpartition("/")[2] for node in nodes) == ids
        assert sorted(path.name for path in self._marram.home.state.glob("sandboxes/i-*")) == ids
        assert cluster.get("deployment", "web")["status"].get("availableReplicas") == 1
        (balancer,) = self._marram.client("elbv2").describe_load_balancers()["LoadBalancers"]
        return balancer["State"]["Code"] == "active"

    def _holds_only_its_own(self):
        """With the cluster deleted, but before `down --destroy` could hide a leak."""
        marram, state = self._marram, self._marram.home.state
        assert [path.name for path in state.glob("sandboxes/*")] == ["resolver"]
        assert marram.site.namespace_ids() == ["edge"]
        assert marram.processes() == marram.processes("resolver")
        assert all("-resolver" in each for each in cgroups_of(marram))
        assert [*loop_devices_of(marram), *state.glob("volumes/*")] == []
        return marram.status()["reserved_mib"] == 0

    def _destroy(self, before):
        marram = self._marram
        service = lock.holder(marram.home)
        marram.marram("down", "--destroy", "--yes")
        assert not marram.processes() and not is_alive(service)
        assert [*cgroups_of(marram), *loop_devices_of(marram)] == []
        assert not marram.home.root.exists()
        after = host_state()
        # Whoever owns a mount that this namespace inherited may remove it.
        assert set(after.pop("mounts").split("\n")) <= set(before.pop("mounts").split("\n"))
        assert after == before

    def _say(self, text):
        print(f"{time.monotonic() - self._began:5.0f} s  {text}", flush=True)


def _application():
    labels = {"app": "web"}
    container = {"name": "web", "image": BUSYBOX, "command": ["httpd", "-f", "-p", "8080"]}
    pod = {"terminationGracePeriodSeconds": 0, "containers": [container]}
    template = {"metadata": {"labels": labels}, "spec": pod}
    service = {"type": "LoadBalancer", "selector": labels, "ports": [{"port": 8080}]}
    deployment = {"selector": {"matchLabels": labels}, "template": template}
    return (
        manifest("apps/v1", "Deployment", "web", spec=deployment),
        manifest("v1", "Service", "web", spec=service),
    )
