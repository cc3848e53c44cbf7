"""Instance profiles, as other services see them."""

from marram.cloud.iam.entities import find_named, new_entity
from marram.cloud.iam.records import InstanceProfile, Role
from marram.cloud.transaction import Transaction


def new_instance_profile(
    tx: Transaction, account: str, name: str, role: Role, owner: str | None = None
) -> InstanceProfile:
    """`owner` is the key of the record that the profile goes with."""
    return new_entity(tx, InstanceProfile, account, name, role_id=role.id, owner=owner)


def find_instance_profile(
    tx: Transaction, account: str, name_or_arn: str
) -> InstanceProfile | None:
    if name_or_arn.startswith("arn:"):
        return tx.find(InstanceProfile, account=account, arn=name_or_arn)
    return find_named(tx, InstanceProfile, account, name_or_arn)
