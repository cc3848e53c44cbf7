"""What stands in the way of a deletion and will not go by itself."""

from collections.abc import Iterable
from dataclasses import dataclass

from marram.cloud.ec2.records import NetworkInterface, SecurityGroupRule
from marram.cloud.record import Record
from marram.cloud.transaction import Transaction


@dataclass(frozen=True)
class Obstacle:
    message: str
    resource_ids: tuple[str, ...]
    users: bool
    """Whether it is a resource of the user's, and not a failure of a host."""


def obstacles(tx: Transaction, root: Record, going: Iterable[Record] = ()) -> list[Obstacle]:
    """`going` are records that a controller removes along with `root`, which does not own them."""
    parts = {record.key: record for record in (root, *going)}
    held, unvisited = [], list(parts.values())
    while unvisited:
        part = unvisited.pop()
        for user in tx.dependants(part):
            # A record of no account is a host's or a controller's note, and follows its subject.
            if not (user.owner == part.key or user.deleting or not user.account):
                held.append((part, user))
            elif user.key not in parts:
                parts[user.key] = user
                unvisited.append(user)
    return [
        *(_in_use(root, part, user) for part, user in held if user.key not in parts),
        *(
            Obstacle(
                f"The host has yet to remove {part.id}. Its last error: {why}", (part.id,), False
            )
            for part in parts.values()
            if part.owner is None and (why := getattr(part, "problem", None))
        ),
    ]


def _in_use(root: Record, part: Record, user: Record) -> Obstacle:
    return Obstacle(
        f"The {root.kind}'s {_describe(part)} cannot be deleted while the {_describe(user)} names "
        "it. The deletion goes on by itself once that is removed.",
        (part.id, user.id),
        True,
    )


def _describe(record: Record) -> str:
    if isinstance(record, SecurityGroupRule):
        return f"rule {record.id} of security group {record.group_id}"
    named = f"{record.kind.replace('-', ' ')} {record.id}"
    if isinstance(record, NetworkInterface) and record.attached_to:
        return f"{named} of {record.attached_to.replace('/', ' ')}"
    return named
