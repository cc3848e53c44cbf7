"""Approves kubelets' requests for serving certificates, as EKS does, for their own names only.

A kubelet asks with weeks to spare, so an occasional look is enough.
"""

import base64
from datetime import timedelta
from urllib.parse import quote

from marram.cloud.database import Database
from marram.cloud.ec2.records import Instance, NetworkInterface
from marram.cloud.eks.access import NODE_GROUP, NODE_USER_PREFIX
from marram.cloud.eks.nodes import Node, node_id
from marram.cloud.eks.records import Cluster
from marram.cloud.installation import installation_of
from marram.cloud.reconciling import Reconciler
from marram.cloud.transaction import Transaction
from marram.controllers.kube_clients import KubeClients, is_serving
from marram.kube.objects import KubeError, Object
from marram.pki.certificates import Subject, subject_requested
from marram.reconcile.queue import SETTLED, Outcome

REQUESTS = "/apis/certificates.k8s.io/v1/certificatesigningrequests"
SIGNER = "kubernetes.io/kubelet-serving"
LOOKS_IN_A_LIFETIME = 40
LONGEST_WAIT = timedelta(minutes=5)
APPROVED = {"type": "Approved", "status": "True", "reason": "AutoApproved"}


def kubelet_certificate_approval(database: Database, clients: KubeClients) -> Reconciler:
    async def reconcile(id: str) -> Outcome:
        if not is_serving(database.read(), id):
            return SETTLED
        lifetime = installation_of(database.read()).certificate_lifetime
        wait = min(lifetime / LOOKS_IN_A_LIFETIME, LONGEST_WAIT).total_seconds()
        try:
            listing = await clients.of(id).get(f"{REQUESTS}?fieldSelector=spec.signerName={SIGNER}")
            for request in listing["items"]:
                undecided = not request.get("status", {}).get("conditions")
                if undecided and _is_own(database.read(), id, request["spec"]):
                    name, uid = request["metadata"]["name"], request["metadata"]["uid"]
                    approval = {"metadata": {"uid": uid}, "status": {"conditions": [APPROVED]}}
                    path = f"{REQUESTS}/{quote(name, safe='')}/approval"
                    await clients.of(id).patch(path, approval)
        except KubeError as error:
            if error.status:  # The cluster's own reconciler reports an outage.
                return Outcome(f"leave to approve its kubelets' certificates. {error}", wait)
        return Outcome(again_in=wait)

    return Reconciler("kubelet-certificates", Cluster, reconcile)


def _is_own(tx: Transaction, cluster_id: str, spec: Object) -> bool:
    """The API server fills in who asks, and the instance's records say what it is called."""
    user, groups = spec.get("username", ""), spec.get("groups", ())
    node = tx.get(Node, node_id(cluster_id, user.removeprefix(NODE_USER_PREFIX)))
    instance = tx.get(Instance, node.instance_id) if node and NODE_GROUP in groups else None
    if instance is None or instance.terminated or user != NODE_USER_PREFIX + instance.hostname:
        return False
    address = tx.require(NetworkInterface, instance.interface_id).address
    own = Subject(user, (NODE_GROUP,), (instance.hostname,), (address,))
    return subject_requested(base64.b64decode(spec["request"])) == own
