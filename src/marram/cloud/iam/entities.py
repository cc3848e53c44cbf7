"""Making and finding users, roles, instance profiles and policies."""

from typing import Any, TypeVar

from marram.cloud.iam.records import Entity, unique_id
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError

E = TypeVar("E", bound=Entity)


def new_entity(tx: Transaction, kind: type[E], account: str, name: str, **fields: Any) -> E:
    """A name is unique in its account, whatever its case or path."""
    if existing := find_named(tx, kind, account, name):
        raise AwsError(
            "EntityAlreadyExists", f"The {kind.noun()} {existing.name} already exists.", 409
        )
    return tx.put(kind(id=unique_id(kind.id_prefix), account=account, name=name, **fields))


def find_named(tx: Transaction, kind: type[E], account: str, name: str) -> E | None:
    return tx.find(kind, account=account, folded_name=name.lower())


def require_named(tx: Transaction, kind: type[E], account: str, name: str) -> E:
    entity = find_named(tx, kind, account, name)
    if entity is None:
        raise AwsError("NoSuchEntity", f"The {kind.noun()} with name {name} cannot be found.", 404)
    return entity
