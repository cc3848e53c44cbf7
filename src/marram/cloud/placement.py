"""Chooses a host by the ledger of reserved memory, never by what happens to be free."""

from collections import defaultdict
from collections.abc import Iterable

from marram.cloud.ec2.records import Instance
from marram.cloud.eks.records import Member
from marram.cloud.eks.stopping import ClusterStop
from marram.cloud.elb.records import LoadBalancer
from marram.cloud.installation import Host, installation_of
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError

MEMBER_MEMORY_MIB = 512
BALANCER_MEMORY_MIB = 64


class NoCapacity(Exception):
    pass


def reserved_mib(tx: Transaction, host: Host) -> float:
    instances = tx.all(Instance, host_id=host.id, desired="running")
    machines = sum(instance.memory_mib for instance in instances) * host.reserved_fraction
    members = MEMBER_MEMORY_MIB * len(tx.all(Member, host_id=host.id, stopped=False))
    stopped = {id for stop in tx.all(ClusterStop) for id in stop.balancer_ids}
    balancers = {each.id for each in tx.all(LoadBalancer, host_id=host.id)} - stopped
    return machines + members + BALANCER_MEMORY_MIB * len(balancers)


def require_right_to_machines(tx: Transaction, account: str, code: str) -> None:
    """`code` is what the calling service refuses with."""
    if account != installation_of(tx).account:
        raise AwsError(
            code,
            f"The account {account} cannot have instances or node groups. They run as containers, "
            "whose users can become root on the host, so only the operator's account has them.",
        )


def place_machine(tx: Transaction, memory_mib: int) -> str:
    """The id of a host with room for one more running instance of this size."""
    return _place(tx, {host.id: memory_mib * host.reserved_fraction for host in tx.all(Host)})


def place_member(tx: Transaction) -> str:
    return _place(tx, {host.id: MEMBER_MEMORY_MIB for host in tx.all(Host)})


def place_balancer(tx: Transaction) -> str:
    return _place(tx, {host.id: BALANCER_MEMORY_MIB for host in tx.all(Host)})


def require_room_again(
    tx: Transaction,
    members: Iterable[Member],
    instances: Iterable[Instance],
    balancers: Iterable[LoadBalancer],
) -> None:
    """For what was stopped to run again, each on the host that it has."""
    needed: defaultdict[str, float] = defaultdict(float)
    for member in members:
        needed[member.host_id] += MEMBER_MEMORY_MIB
    for instance in instances:
        fraction = tx.require(Host, instance.host_id).reserved_fraction
        needed[instance.host_id] += instance.memory_mib * fraction
    for balancer in balancers:
        needed[balancer.host_id] += BALANCER_MEMORY_MIB
    for host_id, mib in needed.items():
        _place(tx, {host_id: mib})


def _place(tx: Transaction, needed: dict[str, float]) -> str:
    shortfalls = []
    for host in (tx.require(Host, id) for id in needed):
        free = host.memory_mib - reserved_mib(tx, host)
        if needed[host.id] <= free:
            return host.id
        shortfalls.append(f"It would reserve {needed[host.id]:.0f} MiB, and {free:.0f} are left.")
    raise NoCapacity(" ".join(["No host has room.", *shortfalls]))
