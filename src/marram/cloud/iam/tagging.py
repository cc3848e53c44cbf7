"""IAM's turn on the tag rules: on users and roles, a key's case is kept but does not count."""

from collections.abc import Iterable, Mapping, Sequence

from marram.cloud.iam.records import Entity, Identity
from marram.cloud.tags import merge_or_refuse, resource_tag_conditions
from marram.wire.errors import AwsError


def tagged(
    kind: type[Entity], current: Mapping[str, str], added: Sequence[tuple[str, str]]
) -> dict[str, str]:
    seen: set[str] = set()
    for key, _ in added:
        if _folded(kind, key) in seen:
            raise AwsError("InvalidInput", f"Duplicate tag keys found: '{key}' is given twice.")
        seen.add(_folded(kind, key))
    kept = untagged(kind, current, seen)
    return merge_or_refuse(kept, dict(added), invalid="InvalidInput", too_many="LimitExceeded")


def untagged(kind: type[Entity], current: Mapping[str, str], keys: Iterable[str]) -> dict[str, str]:
    removed = {_folded(kind, key) for key in keys}
    return {key: value for key, value in current.items() if _folded(kind, key) not in removed}


def resource_conditions(entity: Entity | None) -> dict[str, list[str]]:
    """The condition keys of an entity that a request acts on."""
    if entity is None:
        return {}
    return {"aws:ResourceAccount": [entity.account], **resource_tag_conditions("iam", entity.tags)}


def _folded(kind: type[Entity], key: str) -> str:
    return key.lower() if issubclass(kind, Identity) else key
