"""What `marram status` shows: what runs, what waits, and why. It is signed and under IAM."""

import os
from collections.abc import Sequence
from typing import Any

import msgspec

from marram.cloud.database import Database
from marram.cloud.ec2.instances import instance_state
from marram.cloud.ec2.records import Instance
from marram.cloud.eks.records import Cluster, ClusterStatus
from marram.cloud.iam.authentication import authenticate
from marram.cloud.iam.authorization import authorize
from marram.cloud.installation import Host, installation_of
from marram.cloud.placement import reserved_mib
from marram.cloud.transaction import Transaction
from marram.reconcile.queue import WorkQueue
from marram.web.http import Request, Response
from marram.wire.errors import AwsError


class Status:
    def __init__(self, database: Database, queues: Sequence[WorkQueue]) -> None:
        self._database = database
        self._queues = queues

    async def __call__(self, request: Request) -> Response:
        tx = self._database.read()
        try:
            caller, _ = authenticate(tx, request)
            authorize(tx, caller, "marram:GetStatus", "*", {})
        except AwsError as error:
            return Response(403, error.message.encode())
        return Response(200, msgspec.json.encode(self._report(tx)), "application/json")

    def _report(self, tx: Transaction) -> dict[str, Any]:
        installation, hosts = installation_of(tx), tx.all(Host)
        return {
            "running": True,
            "pid": os.getpid(),
            "endpoint": f"https://{installation.api_name}",
            "account": installation.account,
            "memory_mib": sum(host.memory_mib for host in hosts),
            "reserved_mib": round(sum(reserved_mib(tx, host) for host in hosts)),
            "clusters": [_cluster(tx, cluster) for cluster in tx.all(Cluster)],
            "instances": [
                {"id": each.id, "region": each.region, "state": instance_state(tx, each)}
                for each in tx.all(Instance, terminated=None)
            ],
            "waiting": [
                {"reconciler": queue.name, "key": key, "for": reason}
                for queue in self._queues
                for key, reason in queue.waits.items()
            ],
        }


def _cluster(tx: Transaction, cluster: Cluster) -> dict[str, Any]:
    status = tx.get(ClusterStatus, cluster.id) or ClusterStatus(id=cluster.id)
    return {
        "name": cluster.name,
        "region": cluster.region,
        "version": cluster.version,
        "state": "DELETING" if cluster.deleting else status.state,
        "issues": [issue.message for issue in status.issues],
    }
