"""EC2's Delete calls take effect at once, so they do not wait for the collector."""

from marram.cloud.record import Record
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError

NAMED_BLOCKERS = 5


def remove(tx: Transaction, record: Record) -> None:
    """Delete a record with all that it owns, unless something else needs any of them."""
    going = [record]
    dependants: dict[str, Record] = {}
    for owner in going:
        found = tx.dependants(owner)
        going.extend(dependant for dependant in found if dependant.owner == owner.key)
        dependants.update((dependant.key, dependant) for dependant in found)
    keys = {part.key for part in going}
    if blockers := [blocker for key, blocker in dependants.items() if key not in keys]:
        names = ", ".join(map(_name, blockers[:NAMED_BLOCKERS]))
        more = len(blockers) - NAMED_BLOCKERS
        raise AwsError(
            "DependencyViolation",
            f"The {record.kind} '{record.id}' has dependencies and cannot be deleted: {names}"
            + (f" and {more} more." if more > 0 else "."),
        )
    for part in going:
        tx.delete(part)


def _name(record: Record) -> str:
    return f"{record.key} (of {record.owner})" if record.owner else record.key
