"""From what people call a resource to its record."""

import difflib
from collections.abc import Callable, Iterable, Sequence

from marram.api.ec2 import kinds as ec2
from marram.cloud.record import Record
from marram.cloud.transaction import Transaction
from marram.cloud.view import needs
from marram.wire.errors import AwsError, printable, shown

LISTED = 20
COMPARED = 5000
EC2_KINDS = {kind.name for kind in ec2.TAGGABLE}


def arn_of(record: Record) -> str | None:
    return ec2.arn_of(record) if record.kind in EC2_KINDS else getattr(record, "arn", None)


def name_of(record: Record) -> str | None:
    return getattr(record, "name", None) or record.tags.get("Name")


def is_aspect(record: Record) -> bool:
    """Whether it only says more about another record, whose id it has: its status, say."""
    return any(key.partition("/")[2] == record.id for key in needs(record))


def family_of(tx: Transaction, record: Record) -> tuple[list[Record], list[Record]]:
    """The record with its aspects, and whatever else depends on any of them."""
    aspects, others = {record.key: record}, {}
    unvisited = [record]
    while unvisited:
        for each in tx.dependants(unvisited.pop()):
            if each.id != record.id:
                others[each.key] = each
            elif each.key not in aspects:
                aspects[each.key] = each
                unvisited.append(each)
    return list(aspects.values()), list(others.values())


def find_named(records: Sequence[Record], text: str) -> Record | None:
    """By the first of these that fits any: a key or an ARN, an id, a name, a Name tag."""
    kind, _, rest = text.partition("/")
    arn = text.removesuffix(":*") if text.startswith("arn:") else None
    ways: list[Callable[[Record], object]] = [
        lambda r: (r.kind, r.id) == (kind, rest) or (arn and arn_of(r) == arn),
        lambda r: r.id == text,
        lambda r: getattr(r, "name", None) == text or (r.kind == kind and name_of(r) == rest),
        lambda r: r.tags.get("Name") == text,
    ]
    for fits in ways:
        found = [record for record in records if fits(record)]
        found = [r for r in found if not is_aspect(r)] or found
        # Records of no account, such as the mirror of a Node, only repeat others' names.
        found = [r for r in found if r.account] or found
        # What is derived from a resource often has its name.
        keys = {record.key for record in found}
        found = [r for r in found if r.owner not in keys] or found
        if len(found) > 1:
            more = [f"  and {len(found) - LISTED} more"] if found[LISTED:] else []
            lines = [f"{shown(text)} names {len(found)} resources. Ask for one of these:"]
            raise AwsError("AmbiguousName", "\n".join(lines + _listing(found[:LISTED]) + more))
        if found:
            return found[0]
    return None


def not_found(records: Sequence[Record], text: str) -> AwsError:
    resources = [r for r in records if r.account and not is_aspect(r)][-COMPARED:]
    by_word = {word.lower(): r for r in resources for word in (r.id, name_of(r)) if word}
    # An ARN's last part is a name or an id.
    wanted = text.rpartition("/")[2].lower()[:100]
    words = [word for word in by_word if len(wanted) > 2 and wanted in word][:5]
    words = words or difflib.get_close_matches(wanted, by_word, 5, 0.8)
    close = _listing({by_word[word].key: by_word[word] for word in words}.values())
    advice = "These are close:" if close else "`marram status` lists clusters and instances."
    message = f"Nothing has the ARN, id or name {shown(text)}. {advice}"
    return AwsError("NotFound", "\n".join([message, *close]), 404)


def _listing(records: Iterable[Record]) -> list[str]:
    return [printable("  " + "  ".join(filter(None, _clues(record)))) for record in records]


def _clues(record: Record) -> tuple[str | None, ...]:
    arn = arn_of(record)
    return (arn, name_of(record)) if arn else (record.key, name_of(record), record.region)
