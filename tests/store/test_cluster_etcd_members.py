"""What the leader tells a control plane's etcd, against a real one."""

from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from marram.controllers import etcd_members
from marram.controllers.etcd_members import EtcdRefusal, connect_to_etcd
from marram.store import etcd_client
from tests.support.etcd import running_etcd

MOVED, LEARNER = "https://127.0.0.1:1", "https://127.0.0.1:2"


async def test_members_come_and_go_and_each_refusal_has_its_cause(tmp_path, monkeypatch):
    with running_etcd(tmp_path) as etcd:
        await (await etcd.new_store()).close()
        monkeypatch.setattr(etcd_members, "ETCD_PORT", urlsplit(etcd.members[0].url).port)
        member = SimpleNamespace(management_address="127.0.0.1")
        keys = SimpleNamespace(shared_authorities={"etcd-ca": etcd.authority})

        async def tell(verb, *arguments):
            async with connect_to_etcd(member, keys) as members:
                return await getattr(members, verb)(*arguments)

        await tell("move", *await tell("peers"), MOVED)
        await tell("add_learner", LEARNER)
        voter, learner = sorted(await tell("peers"), key=lambda peer: peer.learner)
        assert (voter.urls, learner.urls, learner.learner) == ((MOVED,), (LEARNER,), True)
        with pytest.raises(EtcdRefusal, match="in sync with leader"):
            await tell("promote", learner)
        await tell("remove", learner)
        assert await tell("peers") == [voter]

    monkeypatch.setattr(etcd_client, "PATIENCE_SECONDS", 0)
    with pytest.raises(EtcdRefusal, match=r"Its etcd .* connection refused"):
        await tell("peers")
