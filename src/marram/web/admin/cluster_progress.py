"""What the console shows of a cluster, and EKS's API has no words for."""

from typing import Any

from marram.cloud.eks.creation import creation_of
from marram.cloud.eks.nodegroups import Nodegroup
from marram.web.admin.actions import AdminContext, action
from marram.web.admin.cluster_life import Named, stop_shape
from marram.web.admin.explain import waits_shape


@action("DescribeClusterProgress", Named)
async def describe_progress(context: AdminContext, asked: Named) -> dict[str, Any]:
    waits = await context.waits()
    cluster = asked.found(tx := context.database.read())
    subjects = cluster, *tx.all(Nodegroup, cluster_id=cluster.id)
    return {
        "stop": stop_shape(tx, cluster.id),
        "waits": [wait for each in subjects for wait in waits_shape(tx, waits, each)],
        "creation": creation_of(tx, cluster),
    }
