"""Three real members are killed, frozen and cut off, and their clients' history is linearizable."""

import asyncio
import time
from contextlib import contextmanager
from functools import partial

import pytest

from tests.support.etcd import running_etcd
from tests.support.installation import run, until
from tests.support.linearizability import UNKNOWN
from tests.support.store_clients import checked_history


@pytest.fixture
def etcd(tmp_path):
    with running_etcd(tmp_path, size=3, options=()) as etcd:
        yield etcd


@contextmanager
def killed(etcd, *members):
    for member in members:
        member.kill()
    yield
    for member in members:
        etcd.start(member)


@contextmanager
def frozen(etcd, member):
    member.freeze()
    yield
    member.thaw()


@contextmanager
def cut_off(etcd, member):
    """From its peers. Clients still reach it, so it could tell them what is no longer true."""
    peer_ports = ", ".join(each.peer_url.rpartition(":")[2] for each in etcd.members)
    own = member.peer_url.rpartition(":")[2]
    rules = f"tcp dport {own} drop; meta skgid {member.group} tcp dport {{ {peer_ports} }} drop;"
    rules += f"tcp sport {own} drop;"
    hook = "type filter hook output priority 0;"
    run("nft", f"table ip store_test {{ chain output {{ {hook} {rules} }}; }}")
    try:
        yield
    finally:
        run("nft", "delete table ip store_test")


def clients(etcd):
    """Three that fail over, and three that each know one member."""
    return [partial(etcd.client, n, alone=alone) for alone in (False, True) for n in range(3)]


def writes_go_on(history):
    now = time.monotonic()
    until(lambda: history.acknowledged(since=now) >= 15)


def a_write_is_left_unknown(history, since):
    def is_given_up(write):
        return write.outcome == UNKNOWN and since < write.start < time.monotonic() - 2

    until(lambda: any(map(is_given_up, history.writes())))


def test_the_leader_is_cut_off_and_the_next_is_killed(etcd):
    with checked_history(clients(etcd), pause_seconds=0.05) as history:
        for fault in (cut_off, killed):
            writes_go_on(history)
            with fault(etcd, asyncio.run(etcd.leader())):
                a_write_is_left_unknown(history, time.monotonic())
                writes_go_on(history)
        writes_go_on(history)


@pytest.mark.slow
def test_every_fault_strikes_every_member_and_then_all_at_once(etcd):
    with checked_history(clients(etcd), pause_seconds=0.02) as history:
        # A client whose only member is frozen before it has opened the store would never write.
        until(lambda: len(history.watches) >= len(clients(etcd)))
        for fault in (frozen, cut_off, killed):
            for member in etcd.members:
                with fault(etcd, member):
                    a_write_is_left_unknown(history, time.monotonic())
                    writes_go_on(history)
                writes_go_on(history)
        for members in (etcd.members[:2], etcd.members):
            with killed(etcd, *members):
                a_write_is_left_unknown(history, time.monotonic())
            writes_go_on(history)
