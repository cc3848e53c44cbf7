"""Making and finding IAM's entities."""

from typing import Any, TypeVar

from marram.cloud.iam.records import Entity, Role, User, unique_id
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError

E = TypeVar("E", bound=Entity)


def new_entity(tx: Transaction, kind: type[E], account: str, name: str, **fields: Any) -> E:
    require_free_name(tx, kind, account, name)
    return tx.put(kind(id=unique_id(kind.id_prefix), account=account, name=name, **fields))


def require_free_name(tx: Transaction, kind: type[Entity], account: str, name: str) -> None:
    """A name is unique in its account, whatever its case or path."""
    if existing := find_named(tx, kind, account, name):
        raise AwsError(
            "EntityAlreadyExists", f"The {kind.noun()} {existing.name} already exists.", 409
        )


def find_named(tx: Transaction, kind: type[E], account: str, name: str) -> E | None:
    return tx.find(kind, account=account, folded_name=name.lower())


def require_named(tx: Transaction, kind: type[E], account: str, name: str) -> E:
    entity = find_named(tx, kind, account, name)
    if entity is None:
        raise AwsError("NoSuchEntity", f"The {kind.noun()} with name {name} cannot be found.", 404)
    return entity


def actor_by_arn(tx: Transaction, arn: str) -> User | Role | None:
    """Of any account."""
    return tx.find(User, arn=arn) or tx.find(Role, arn=arn)
