"""Puts right what a restored cluster's objects say of a world that has moved on."""

from typing import TYPE_CHECKING

from marram.cloud.database import Database
from marram.cloud.ec2.records import Instance
from marram.cloud.eks.records import Cluster
from marram.cloud.eks.restores import ClusterRestore
from marram.cloud.eks.snapshots import ClusterSnapshot
from marram.cloud.eks.stopping import is_stopped
from marram.controllers.cluster_updates import encrypt_secrets
from marram.controllers.kube_clients import KubeClients, is_serving
from marram.controllers.manifests.ebs_csi_driver import DRIVER as EBS_DRIVER
from marram.controllers.nodes import NODES, instance_id_of
from marram.kube.objects import KubeError

if TYPE_CHECKING:
    from marram.kube.client import KubeClient

ATTACHMENTS = "/apis/storage.k8s.io/v1/volumeattachments"


async def mend_objects(
    database: Database, clients: KubeClients, restore: ClusterRestore
) -> str | None:
    """Does what the restore's phase needs, and returns what that still waits for."""
    tx, id = database.read(), restore.cluster_id
    if restore.phase not in ("mending", "starting"):
        return None
    if not is_serving(tx, id):
        return "the API server to answer."
    try:
        if restore.phase == "mending":
            await _ask_for_attachments_again(clients.of(id))
            return await _node_that_is_gone(database, clients.of(id))
        # Only once the nodes are back, since a webhook may have to admit the writes.
        if is_stopped(tx, id):
            return "the nodes to start."
        snapshot = tx.require(ClusterSnapshot, restore.snapshot_id)
        if tx.require(Cluster, id).encryption and not snapshot.secrets_encrypted:
            await encrypt_secrets(clients.of(id), restore.created)
    except KubeError as error:
        return f"the cluster's objects to be put right. {error}"
    return None


async def _ask_for_attachments_again(kube: "KubeClient") -> None:
    """The restore has detached every volume. Their driver attaches those that are marked so."""
    for attachment in (await kube.get(ATTACHMENTS))["items"]:
        if attachment["spec"]["attacher"] == EBS_DRIVER and attachment["status"]["attached"]:
            path = f"{ATTACHMENTS}/{attachment['metadata']['name']}/status"
            await kube.patch(path, {"status": {"attached": False, "attachmentMetadata": None}})


async def _node_that_is_gone(database: Database, kube: "KubeClient") -> str | None:
    """Such a Node is deleted as any other would be. A newer node may need its name."""
    for node in (await kube.get(NODES))["items"]:
        if (id := instance_id_of(node)) is None:
            continue
        instance = database.read().get(Instance, id)
        if instance is None or instance.terminated:
            return f"the deletion of the Node {node['metadata']['name']}, whose instance is gone."
    return None
