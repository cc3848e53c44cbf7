"""What a cluster's health says of members that are missing, or must move."""

from collections.abc import Iterator

from marram.cloud.eks.endpoints import serves
from marram.cloud.eks.membership import FULL_SIZE, Membership
from marram.cloud.eks.records import Cluster, Issue, Member, MemberStatus, cluster_status
from marram.cloud.eks.stopping import is_stopped
from marram.cloud.eks.updates import updates_in_progress
from marram.cloud.hosts import host_label, host_state, is_up, must_vacate
from marram.cloud.placement import NoCapacity
from marram.cloud.transaction import Transaction


def member_issues(tx: Transaction, cluster: Cluster) -> list[Issue]:
    if cluster_status(tx, cluster).state != "ACTIVE" or is_stopped(tx, cluster.id):
        return []
    causes = _causes(tx, cluster, Membership(tx, cluster))
    return [Issue("InternalFailure", cause, (cluster.arn,)) for cause in causes]


def _causes(tx: Transaction, cluster: Cluster, membership: Membership) -> Iterator[str]:
    voters = membership.voters
    has_quorum = 2 * sum(is_up(tx, each.host_id) for each in voters) > len(voters)
    restarts_expected = bool(updates_in_progress(tx, cluster))
    for member in voters:
        host, state = host_label(tx, member.host_id), host_state(tx, member.host_id)
        named = f"The control plane's member on {host}"
        if must_vacate(tx, member.host_id) and has_quorum:
            why = "lost" if state == "lost" else "draining"
            yield f"{named} must be replaced, since that host is {why}. {_outlook(tx, membership)}"
        elif state != "ready":
            yield f"{named} cannot be seen, since that host is {state}."
        elif not (member.stage == "alone" or serves(tx, member) or restarts_expected):
            yield f"{named} is not ready. {_problem(tx, member)}".rstrip()
    if not has_quorum:
        if any(host_state(tx, each.host_id) == "lost" for each in voters):
            yield (
                "No member can be replaced while most of them are away. Bring their hosts back, or "
                f"restore it: `marram cluster restore {cluster.name}`. If a member is left, stop "
                "the cluster first and take a snapshot, which will have that member's data."
            )
    elif membership.enough_hosts and (missing := FULL_SIZE - len(voters)) > 0:
        outlook = _outlook(tx, membership, missing)
        yield f"The control plane has {len(voters)} of its {FULL_SIZE} members. {outlook}"


def _outlook(tx: Transaction, membership: Membership, count: int = 1) -> str:
    if joiner := membership.joiner:
        host = host_label(tx, joiner.host_id)
        return f"Another is joining on {host}. {_problem(tx, joiner)}".rstrip()
    try:
        host_id = membership.next_host(count)
    except NoCapacity as lack:
        return f"It waits for a host that has none of them. {lack}"
    return f"Another will join on {host_label(tx, host_id)}."


def _problem(tx: Transaction, member: Member) -> str:
    status = tx.get(MemberStatus, member.id)
    return (status and status.problem) or ""
