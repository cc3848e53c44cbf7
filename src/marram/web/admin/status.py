"""What `marram status` shows: what runs, what waits, and why."""

import os
from typing import Any

from marram.cloud.ec2.instances import instance_state
from marram.cloud.ec2.records import Instance
from marram.cloud.eks.endpoints import serves
from marram.cloud.eks.leftovers import leftover_volumes
from marram.cloud.eks.member_health import member_issues
from marram.cloud.eks.members import members_of
from marram.cloud.eks.records import Cluster, Member, cluster_status
from marram.cloud.hosts import host_label
from marram.cloud.installation import Host, installation_of
from marram.cloud.placement import reserved_mib
from marram.cloud.transaction import Transaction
from marram.web.admin.actions import AdminContext, Nothing, action
from marram.web.observing.states import state_of


@action("GetStatus")
async def get_status(context: AdminContext, _: Nothing) -> dict[str, Any]:
    outage = await context.database.try_sync()
    waits = await context.waits()
    tx = context.database.read()
    installation, hosts = installation_of(tx), tx.all(Host)
    return {
        "running": True,
        "pid": os.getpid(),
        "store_outage": outage,
        "endpoint": f"https://{installation.api_name}",
        "account": installation.account,
        "memory_mib": sum(host.memory_mib for host in hosts),
        "reserved_mib": round(sum(reserved_mib(tx, host) for host in hosts)),
        "clusters": [_cluster(tx, cluster) for cluster in tx.all(Cluster)],
        "instances": [
            {"id": each.id, "region": each.region, "state": instance_state(tx, each)}
            for each in tx.all(Instance, terminated=None)
        ],
        "leftover_volumes": [
            {
                "id": each.id,
                "region": each.region,
                "size_gib": each.settings.size_gib,
                "cluster": cluster,
            }
            for each, cluster in leftover_volumes(tx)
        ],
        "waiting": [
            {"reconciler": queue.name, "key": key, "for": reason}
            | ({"host": queue.host} if queue.host else {})
            for queue in waits
            for key, reason in queue.waits.items()
        ],
    }


def _member(tx: Transaction, member: Member) -> dict[str, Any]:
    return {
        "id": member.id,
        "host": host_label(tx, member.host_id),
        "stage": member.stage,
        "serving": serves(tx, member),
    }


def _cluster(tx: Transaction, cluster: Cluster) -> dict[str, Any]:
    status = cluster_status(tx, cluster)
    return {
        "name": cluster.name,
        "region": cluster.region,
        "version": cluster.version,
        "state": state_of(tx, cluster),
        "issues": [issue.message for issue in (*status.issues, *member_issues(tx, cluster))],
        "members": [_member(tx, each) for each in members_of(tx, cluster.id)],
    }
