"""One Kubernetes client for each cluster, which signs in as its administrator."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

from marram.cloud.database import Database
from marram.cloud.eks.records import Cluster, ClusterKeys, ClusterStatus, Member
from marram.cloud.record import now
from marram.cloud.transaction import Transaction
from marram.kube.objects import KubeError
from marram.pki.certificates import CERTIFICATE_LIFETIME, Identity, Subject, issue
from marram.pki.tls import client_context

if TYPE_CHECKING:
    from marram.kube.client import KubeClient

Connect = Callable[[Member, ClusterKeys], "KubeClient"]

ADMINISTRATOR = Subject("eks:marram", groups=("system:masters",))


def is_serving(tx: Transaction, cluster_id: str) -> bool:
    """Whether a cluster is worth calling. A reconciler that asks is woken when that changes."""
    cluster, status = tx.get(Cluster, cluster_id), tx.get(ClusterStatus, cluster_id)
    return bool(cluster and not cluster.deleting and status and status.serving)


def connect_to_member(member: Member, keys: ClusterKeys) -> "KubeClient":
    # httpx is slow to import, and a service with no cluster does not need it.
    from marram.kube.client import KubeClient

    identity = issue(Identity(keys.ca_certificate, keys.ca_key), ADMINISTRATOR)
    tls = client_context(keys.ca_certificate, identity)
    return KubeClient(f"https://{member.management_address}", tls)


@dataclass(frozen=True)
class _Kept:
    client: "KubeClient"
    renew: datetime


class KubeClients:
    def __init__(self, database: Database, connect: Connect) -> None:
        self._database = database
        self._connect = connect
        self._kept: dict[str, _Kept] = {}

    def of(self, cluster_id: str) -> "KubeClient":
        kept = self._kept.get(cluster_id)
        if kept is None or kept.renew < now():
            tx = self._database.read()
            member = tx.find(Member, cluster_id=cluster_id, deleting=False)
            if member is None:
                raise KubeError("The cluster has no control plane.")
            client = self._connect(member, tx.require(ClusterKeys, cluster_id))
            kept = self._kept[cluster_id] = _Kept(client, now() + CERTIFICATE_LIFETIME / 2)
        return kept.client

    async def close(self, cluster_id: str) -> None:
        """This also ends the cluster's watches."""
        if kept := self._kept.pop(cluster_id, None):
            await kept.client.close()
