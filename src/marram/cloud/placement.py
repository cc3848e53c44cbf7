"""Chooses a host by the ledger of reserved memory, never by what happens to be free."""

from marram.cloud.ec2.records import Instance
from marram.cloud.eks.records import Member
from marram.cloud.installation import Host
from marram.cloud.transaction import Transaction

MEMBER_MEMORY_MIB = 512


class NoCapacity(Exception):
    pass


def reserved_mib(tx: Transaction, host: Host) -> float:
    instances = tx.all(Instance, host_id=host.id, desired="running")
    machines = sum(instance.memory_mib for instance in instances) * host.reserved_fraction
    return machines + MEMBER_MEMORY_MIB * len(tx.all(Member, host_id=host.id))


def place_machine(tx: Transaction, memory_mib: int) -> str:
    """The id of a host with room for one more running instance of this size."""
    return _place(tx, {host.id: memory_mib * host.reserved_fraction for host in tx.all(Host)})


def place_member(tx: Transaction) -> str:
    return _place(tx, {host.id: MEMBER_MEMORY_MIB for host in tx.all(Host)})


def _place(tx: Transaction, needed: dict[str, float]) -> str:
    shortfalls = []
    for host in tx.all(Host):
        free = host.memory_mib - reserved_mib(tx, host)
        if needed[host.id] <= free:
            return host.id
        shortfalls.append(f"It would reserve {needed[host.id]:.0f} MiB, and {free:.0f} are left.")
    raise NoCapacity(" ".join(["No host has room.", *shortfalls]))
