"""Keeps a control plane's members on the hosts that should have them, and its etcd in step.

Each decision is a member's stage in the store before etcd hears of it, and is never taken back. So
what a deposed leader still tells etcd is what the next one would have told it.
"""

from marram.cloud.database import Database
from marram.cloud.eks.endpoints import serves
from marram.cloud.eks.members import add_member, drop_member, make_founder, members_of
from marram.cloud.eks.membership import Membership
from marram.cloud.eks.records import Cluster, ClusterKeys, Member, MemberStatus, Stage
from marram.cloud.eks.restores import restore_under_way
from marram.cloud.eks.stopping import ClusterStop
from marram.cloud.hosts import host_label, is_lost, is_up
from marram.cloud.reconciling import Reconciler, transacting
from marram.cloud.transaction import Transaction
from marram.controllers.etcd_members import ConnectEtcd, EtcdMembers, EtcdRefusal, connect_to_etcd
from marram.controllers.kube_clients import KubeClients
from marram.reconcile.queue import SETTLED, Outcome

POLL_SECONDS = 0.3
AILING_POLL_SECONDS = 10.0
GOALS: dict[Stage, str] = {
    "leaving": "leave",
    "founding": "listen for others",
    "learning": "catch up",
    "planned": "be admitted",
}
"""The stages that etcd must follow, most urgent first."""


def member_reconcilers(
    database: Database, clients: KubeClients, connect: ConnectEtcd = connect_to_etcd
) -> list[Reconciler]:
    return [
        membership_controller(database, connect),
        transacting(database, "lost-members", Member, _bury),
        client_follower(clients),
    ]


def membership_controller(database: Database, connect: ConnectEtcd) -> Reconciler:
    async def reconcile(id: str) -> Outcome:
        outcome = await database.transact(lambda tx: _decide(tx, id))
        tx = database.read()
        members = members_of(tx, id) if _changeable(tx, id) else []
        member = next((each for stage in GOALS for each in members if each.stage == stage), None)
        if member is None:
            return outcome
        goal = f"its member on {host_label(tx, member.host_id)} to {GOALS[member.stage]}"
        asked = _asked(tx, members)
        if asked is None or (member.stage != "leaving" and not is_up(tx, member.host_id)):
            return Outcome(goal, AILING_POLL_SECONDS)
        try:
            async with connect(asked, tx.require(ClusterKeys, id)) as etcd:
                stage = await _tell(etcd, member)
        except EtcdRefusal as refusal:
            return Outcome(f"{goal}. {refusal}", POLL_SECONDS)
        await database.transact(lambda tx: _advance(tx, member, stage))
        return Outcome(again_in=0)

    return Reconciler("cluster-members", Cluster, reconcile)


def client_follower(clients: KubeClients) -> Reconciler:
    """A call or a watch to a host that has vanished would otherwise wait out its time."""

    async def reconcile(id: str) -> Outcome:
        clients.follow(id)
        return SETTLED

    return Reconciler("member-clients", Cluster, reconcile)


def _changeable(tx: Transaction, id: str) -> Cluster | None:
    cluster, stop = tx.get(Cluster, id), tx.get(ClusterStop, id)
    if cluster is None or cluster.deleting or restore_under_way(tx, id):
        return None
    resting = stop and (stop.phase != "starting" or any(m.stopped for m in members_of(tx, id)))
    return None if resting else cluster


def _decide(tx: Transaction, id: str) -> Outcome:
    if (cluster := _changeable(tx, id)) is None:
        return SETTLED
    membership = Membership(tx, cluster)
    if membership.joiner and membership.voters[0].stage == "alone":
        # It was made for a restore that failed.
        drop_member(tx, cluster, membership.joiner)
    elif step := membership.next_step():
        if step.leave:
            tx.update(step.leave, stage="leaving")
        if step.add_on:
            add_member(tx, cluster, step.add_on)
        if step.found:
            make_founder(tx, cluster, step.found)
        if step.isolate:
            tx.update(step.isolate, stage="alone")
    ailing = not all(serves(tx, each) for each in membership.voters)
    return Outcome(again_in=AILING_POLL_SECONDS if ailing else None)


def _asked(tx: Transaction, members: list[Member]) -> Member | None:
    """One whose etcd can answer."""
    return next((each for each in members if each.stage != "alone" and serves(tx, each)), None)


async def _tell(etcd: EtcdMembers, member: Member) -> Stage | None:
    """Returns its next stage, or None if etcd has no more to do with it."""
    peers, url = await etcd.peers(), member.peer_url
    peer = next((each for each in peers if url in each.urls), None)
    if member.stage == "leaving":
        if peer:
            await etcd.remove(peer)
        return None
    if member.stage == "founding":
        if peer is None:
            (only,) = peers
            await etcd.move(only, url)
        return "voting"
    if member.stage == "planned":
        if peer is None:
            # A deposed leader may have added one that has been given up since.
            for stray in (each for each in peers if each.learner):
                await etcd.remove(stray)
            await etcd.add_learner(url)
        return "learning"
    if peer and peer.learner:
        await etcd.promote(peer)
    return "voting" if peer else "leaving"


def _advance(tx: Transaction, seen: Member, stage: Stage | None) -> None:
    cluster, member = tx.get(Cluster, seen.cluster_id), tx.get(Member, seen.id)
    if cluster and member and not member.deleting and member.stage == seen.stage:
        if stage:
            tx.update(member, stage=stage)
        else:
            drop_member(tx, cluster, member)


def _bury(tx: Transaction, id: str) -> Outcome:
    """If its host comes back, it finds no record of the member, and removes it."""
    member = tx.get(Member, id)
    gone = member and member.deleting and is_lost(tx, member.host_id)
    if gone and (status := tx.get(MemberStatus, id)):
        tx.delete(status)
    return SETTLED
