"""Whom to kill. Every pid comes from the installation's own lock or cgroups."""

from contextlib import suppress
from pathlib import Path

from marram.daemon import lock

SERVICE, CONTROL_PLANE, NODE = "the service", "a control plane", "a node"
PROGRAMS = {"etcd": CONTROL_PLANE, "kube-apiserver": CONTROL_PLANE, "kubelet": NODE}
ROUNDS = ((SERVICE, CONTROL_PLANE, NODE, *PROGRAMS), (SERVICE, SERVICE, SERVICE, NODE))


def victims(random):
    """The first six are one of each."""
    while True:
        for names in ROUNDS:
            yield from random.sample(names, len(names))


def pids_of(marram, victim, random):
    """Empty while no such thing runs."""
    if victim == SERVICE:
        return list(filter(None, [lock.holder(marram.home)]))
    if victim in PROGRAMS:
        return _named(victim, pids_of(marram, PROGRAMS[victim], random))
    if victim == CONTROL_PLANE:
        return sorted(marram.processes("member-"))
    machines = (marram.processes(path.name) for path in sorted(marram.home.state.glob("runc/i-*")))
    nodes = [sorted(pids) for pids in machines if _named("kubelet", pids)]
    return random.choice(nodes) if nodes else []


def _named(program, pids):
    found = []
    for pid in pids:
        with suppress(OSError):
            if Path(f"/proc/{pid}/comm").read_text().strip() == program:
                found.append(pid)
    return found
