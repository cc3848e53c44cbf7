"""The list of members that a cluster's etcd keeps."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Protocol

import msgspec

from marram.cloud.eks.records import ETCD_PORT, ClusterKeys, Member
from marram.pki.certificates import Subject, issue
from marram.pki.tls import client_context
from marram.store import etcd_members
from marram.store.etcd_client import EtcdClient
from marram.store.interface import StoreError

ANSWER_SECONDS = 10


class EtcdRefusal(Exception):
    """Or silence, after which a change may or may not have been made."""


class Peer(msgspec.Struct, frozen=True):
    id: str
    urls: tuple[str, ...]
    learner: bool = False


class EtcdMembers(Protocol):
    """etcd itself refuses a change that would cost it its quorum."""

    async def peers(self) -> list[Peer]: ...

    async def add_learner(self, url: str) -> None: ...

    async def promote(self, peer: Peer) -> None:
        """Refused until it has caught up."""

    async def move(self, peer: Peer, url: str) -> None: ...

    async def remove(self, peer: Peer) -> None: ...


ConnectEtcd = Callable[[Member, ClusterKeys], AbstractAsyncContextManager[EtcdMembers]]


@asynccontextmanager
async def connect_to_etcd(member: Member, keys: ClusterKeys) -> AsyncIterator[EtcdMembers]:
    authority = keys.shared_authorities["etcd-ca"]
    tls = client_context(authority.certificate, issue(authority, Subject("marram")))
    client = EtcdClient([f"https://{member.management_address}:{ETCD_PORT}"], tls, "Its etcd")
    try:
        async with asyncio.timeout(ANSWER_SECONDS):
            yield _Members(client)
    except (StoreError, TimeoutError) as error:
        raise EtcdRefusal(str(error) or "Its etcd gave no answer.") from error
    finally:
        await client.close()


class _Members:
    def __init__(self, client: EtcdClient) -> None:
        self._client = client

    async def peers(self) -> list[Peer]:
        members = await etcd_members.list_members(self._client)
        return [Peer(each.id, (each.peer_url,), each.is_learner) for each in members]

    async def add_learner(self, url: str) -> None:
        await etcd_members.add_learner(self._client, url)

    async def promote(self, peer: Peer) -> None:
        await etcd_members.promote(self._client, peer.id)

    async def move(self, peer: Peer, url: str) -> None:
        await etcd_members.move(self._client, peer.id, url)

    async def remove(self, peer: Peer) -> None:
        await etcd_members.remove(self._client, peer.id)
