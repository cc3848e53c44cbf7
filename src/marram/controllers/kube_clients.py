"""One Kubernetes client for each cluster, of the member that this host's endpoint leads to."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

from marram.cloud.database import Database
from marram.cloud.eks.endpoints import endpoint_member
from marram.cloud.eks.member_clients import ADMINISTRATOR as ADMINISTRATOR
from marram.cloud.eks.member_clients import connect_to_member as connect_to_member
from marram.cloud.eks.records import Cluster, ClusterKeys, ClusterStatus, Member
from marram.cloud.reconciling import unwatched
from marram.cloud.record import now
from marram.cloud.transaction import Transaction
from marram.kube.objects import KubeError
from marram.pki.certificates import CERTIFICATE_LIFETIME

if TYPE_CHECKING:
    from marram.kube.client import KubeClient

Connect = Callable[[Member, ClusterKeys], "KubeClient"]


def is_serving(tx: Transaction, cluster_id: str) -> bool:
    """Whether a cluster is worth calling. A reconciler that asks is woken when that changes."""
    cluster, status = tx.get(Cluster, cluster_id), tx.get(ClusterStatus, cluster_id)
    return bool(cluster and not cluster.deleting and status and status.serving)


@dataclass(frozen=True)
class _Kept:
    client: "KubeClient"
    member_id: str
    renew: datetime


class KubeClients:
    def __init__(self, database: Database, connect: Connect, host_id: str = "") -> None:
        self._database = database
        self._connect = connect
        self._host_id = host_id
        self._kept: dict[str, _Kept] = {}
        self._closing: set[asyncio.Task[None]] = set()

    def of(self, cluster_id: str) -> "KubeClient":
        # The caller should not be woken by every member's news.
        with unwatched():
            member = self.follow(cluster_id)
        if member is None:
            raise KubeError("The cluster has no control plane.")
        kept = self._kept.get(cluster_id)
        if kept is None or kept.renew < now():
            client = self._connect(member, self._database.read().require(ClusterKeys, cluster_id))
            renew = now() + CERTIFICATE_LIFETIME / 2
            kept = self._kept[cluster_id] = _Kept(client, member.id, renew)
        return kept.client

    def follow(self, cluster_id: str) -> Member | None:
        """The member to call now. This ends the calls and watches that go to another."""
        tx = self._database.read()
        cluster = tx.get(Cluster, cluster_id)
        member = endpoint_member(tx, cluster, self._host_id) if cluster else None
        kept = self._kept.get(cluster_id)
        if kept and kept.member_id != (member and member.id):
            closing = asyncio.create_task(self._kept.pop(cluster_id).client.close())
            self._closing.add(closing)
            closing.add_done_callback(self._closing.discard)
        return member

    async def close(self, cluster_id: str) -> None:
        """This also ends the cluster's watches."""
        if kept := self._kept.pop(cluster_id, None):
            await kept.client.close()
