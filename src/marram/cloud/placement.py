"""Chooses a host by the ledger of reserved memory, never by what happens to be free."""

from marram.cloud.ec2.records import Instance
from marram.cloud.eks.records import Member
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
    members = MEMBER_MEMORY_MIB * len(tx.all(Member, host_id=host.id))
    return machines + members + BALANCER_MEMORY_MIB * len(tx.all(LoadBalancer, host_id=host.id))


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


def _place(tx: Transaction, needed: dict[str, float]) -> str:
    shortfalls = []
    for host in tx.all(Host):
        free = host.memory_mib - reserved_mib(tx, host)
        if needed[host.id] <= free:
            return host.id
        shortfalls.append(f"It would reserve {needed[host.id]:.0f} MiB, and {free:.0f} are left.")
    raise NoCapacity(" ".join(["No host has room.", *shortfalls]))
