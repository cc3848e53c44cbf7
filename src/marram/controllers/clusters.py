"""Takes a cluster from CREATING to ACTIVE or FAILED, and then keeps an eye on its API server."""

from datetime import timedelta

from marram.blobs.folder import Blobs
from marram.cloud.database import Database
from marram.cloud.eks.addons import Addon, AddonStatus
from marram.cloud.eks.encryption import data_key_of
from marram.cloud.eks.members import member_statuses, members_of
from marram.cloud.eks.membership import Membership
from marram.cloud.eks.records import (
    Cluster,
    ClusterStatus,
    Issue,
    Member,
    cluster_status,
    member_console_blob,
)
from marram.cloud.eks.stopping import ClusterStop
from marram.cloud.files.asking import transact_asking
from marram.cloud.reconciling import Reconciler
from marram.cloud.record import now
from marram.cloud.transaction import Transaction
from marram.controllers.consoles import last_lines
from marram.controllers.kube_clients import KubeClients
from marram.kube.objects import KubeError
from marram.reconcile.queue import SETTLED, Outcome
from marram.wire.errors import AwsError

STARTING_POLL_SECONDS = 0.05
AILING_POLL_SECONDS = 1.0
HEALTHY_POLL_SECONDS = 10.0
EAGER_PERIOD = timedelta(seconds=30)
HOST_PATIENCE = timedelta(seconds=15)
"""How long a host may fail to start a control plane that is new, or has a new version."""
KEY_ISSUES = {
    "DisabledException": "KmsKeyDisabled",
    "KMSInvalidStateException": "KmsKeyMarkedForDeletion",
}


def cluster_controller(database: Database, blobs: Blobs, clients: KubeClients) -> Reconciler:
    async def reconcile(id: str) -> Outcome:
        seen = _live(database.read(), id)
        if seen is None:
            await clients.close(id)
            return SETTLED
        silence = await _probe(database, clients, id)
        if silence and (seen[1].serving or _is_switched_off(database.read(), id)):
            await clients.close(id)
        return await transact_asking(database, blobs, lambda tx: _conclude(tx, blobs, id, silence))

    return Reconciler("clusters", Cluster, reconcile)


def _live(tx: Transaction, id: str) -> tuple[Cluster, ClusterStatus] | None:
    cluster = tx.get(Cluster, id)
    if cluster is None or cluster.deleting:
        return None
    status = cluster_status(tx, cluster)
    return None if status.state == "FAILED" else (cluster, status)


def _is_switched_off(tx: Transaction, id: str) -> bool:
    return any(member.stopped for member in members_of(tx, id))


async def _probe(database: Database, clients: KubeClients, id: str) -> str | None:
    """Why the API server is not ready, if it is not."""
    tx = database.read()
    if _is_switched_off(tx, id) or not any(each.running for each in member_statuses(tx, id)):
        return "Its host does not have it running."
    asked = clients.follow(id)
    try:
        await clients.of(id).check_ready()
    except KubeError as error:
        return str(error) if clients.follow(id) == asked else await _probe(database, clients, id)
    return None


def _conclude(tx: Transaction, blobs: Blobs, id: str, silence: str | None) -> Outcome:
    seen = _live(tx, id)
    if seen is None:
        return SETTLED
    cluster, status = seen
    if _is_switched_off(tx, id):
        tx.update(status, serving=False, issues=())
        return SETTLED
    if silence is None:
        return _while_serving(tx, cluster, status)
    if status.state == "CREATING":
        return _while_starting(tx, blobs, cluster, status, silence)
    stop = tx.get(ClusterStop, id)
    if stop and now() < stop.since + EAGER_PERIOD:
        tx.update(status, serving=False)
        return Outcome("its API server", STARTING_POLL_SECONDS)
    tx.update(status, serving=False, issues=(_not_ready(tx, blobs, cluster, silence),))
    return Outcome("its API server to answer again", AILING_POLL_SECONDS)


def _while_serving(tx: Transaction, cluster: Cluster, status: ClusterStatus) -> Outcome:
    status = tx.update(
        status, serving=True, issues=_key_issues(tx, cluster), host_failing_since=None
    )
    if status.state != "CREATING":
        return Outcome(again_in=HEALTHY_POLL_SECONDS)
    status = tx.update(status, first_served=status.first_served or now())
    unapplied = _unapplied_addons(tx, cluster)
    if now() < cluster.deadline and not unapplied and Membership(tx, cluster).is_forming():
        return Outcome("its other members to join", AILING_POLL_SECONDS)
    if not unapplied:
        tx.update(status, state="ACTIVE", creation_ended=now())
        return Outcome(again_in=HEALTHY_POLL_SECONDS)
    causes = [f"The add-on {name} was refused. {why}" for name, why in unapplied.items() if why]
    if causes and now() >= cluster.deadline:
        return _fail(tx, status, Issue("InternalFailure", " ".join(causes), (cluster.arn,)))
    return Outcome("its add-ons to be applied", AILING_POLL_SECONDS)


def _key_issues(tx: Transaction, cluster: Cluster) -> tuple[Issue, ...]:
    """A running control plane has its data key already, so only its next start would fail."""
    try:
        data_key_of(tx, cluster)
    except AwsError as error:
        code = KEY_ISSUES.get(error.code, "KmsKeyNotFound")
        return (Issue(code, f"The control plane cannot restart. {error.message}", (cluster.arn,)),)
    return ()


def _while_starting(
    tx: Transaction, blobs: Blobs, cluster: Cluster, status: ClusterStatus, silence: str
) -> Outcome:
    members = member_statuses(tx, cluster.id)
    host_fails = any(member.problem for member in members)
    since = (status.host_failing_since or now()) if host_fails else None
    if now() >= cluster.deadline or (since and now() >= since + HOST_PATIENCE):
        return _fail(tx, status, _not_ready(tx, blobs, cluster, silence))
    issues = (_not_ready(tx, blobs, cluster, silence),) if host_fails else ()
    tx.update(status, serving=False, issues=issues, host_failing_since=since)
    if not any(member.running for member in members):
        return Outcome("its host to start the control plane", AILING_POLL_SECONDS)
    eager = now() < cluster.created + EAGER_PERIOD
    return Outcome("its API server", STARTING_POLL_SECONDS if eager else AILING_POLL_SECONDS)


def _fail(tx: Transaction, status: ClusterStatus, cause: Issue) -> Outcome:
    """FAILED is final, so the control plane goes, and no longer restarts or reserves memory."""
    tx.update(status, state="FAILED", serving=False, issues=(cause,), creation_ended=now())
    for member in tx.all(Member, cluster_id=status.id):
        tx.update(member, deleting=True)
    return SETTLED


def _not_ready(tx: Transaction, blobs: Blobs, cluster: Cluster, silence: str) -> Issue:
    problems = " ".join(each.problem for each in member_statuses(tx, cluster.id) if each.problem)
    message = f"The API server is not ready. {problems or silence}"
    for member in members_of(tx, cluster.id):
        if lines := last_lines(blobs, member_console_blob(member.id), 3):
            message += "\nIts console ends:\n" + "\n".join(lines)
    return Issue("InternalFailure" if problems else "ClusterUnreachable", message, (cluster.arn,))


def _unapplied_addons(tx: Transaction, cluster: Cluster) -> dict[str, str | None]:
    """The problem, if it has met one, of each add-on that has never been applied."""
    statuses = {a.name: tx.get(AddonStatus, a.id) for a in tx.all(Addon, cluster_id=cluster.id)}
    return {
        name: status.problem if status else None
        for name, status in statuses.items()
        if not (status and status.applied)
    }
