"""Names for keys. A change needs IAM's leave for the alias, and each key's for that key."""

import re
import uuid
from collections.abc import Iterable

from marram.api.kms.lookup import check_access, key_by_id
from marram.api.operation import Access, Call, Shape, any_resource, operation
from marram.cloud.kms.keys import check_not_pending_deletion, find_alias
from marram.cloud.kms.records import Alias, Key, kms_arn
from marram.cloud.record import now
from marram.wire.errors import AwsError, shown

NAME = re.compile(r"alias/[A-Za-z0-9/_-]+")
RESERVED_PREFIX = "alias/aws/"
MAX_ALIASES_OF_A_KEY = 50


def _on_alias(call: Call, request: Shape) -> Iterable[Access]:
    return [Access(kms_arn(call.region, call.account, request["AliasName"]))]


@operation("kms", "CreateAlias", access=_on_alias, honours=["AliasName", "TargetKeyId"])
def create_alias(call: Call, request: Shape) -> Shape:
    name = request["AliasName"]
    if not NAME.fullmatch(name) or name.startswith(RESERVED_PREFIX):
        raise AwsError(
            "InvalidAliasNameException",
            f"The alias {shown(name)} must begin with 'alias/' but not '{RESERVED_PREFIX}', "
            "and have only letters, digits, '/', '_' and '-'.",
        )
    key = _target(call, request, "kms:CreateAlias")
    if existing := call.tx.find(Alias, name=name, account=call.account, region=call.region):
        message = f"An alias with the name {existing.arn} already exists."
        raise AwsError("AlreadyExistsException", message)
    call.tx.put(
        Alias(
            id=str(uuid.uuid4()),
            account=call.account,
            region=call.region,
            owner=key.key,
            name=name,
            key_id=key.id,
        )
    )
    return {}


@operation("kms", "UpdateAlias", access=_on_alias, honours=["AliasName", "TargetKeyId"])
def update_alias(call: Call, request: Shape) -> Shape:
    alias = _existing(call, request, "kms:UpdateAlias")
    key = _target(call, request, "kms:UpdateAlias")
    call.tx.update(alias, owner=key.key, key_id=key.id, updated=now())
    return {}


@operation("kms", "DeleteAlias", access=_on_alias, honours=["AliasName"])
def delete_alias(call: Call, request: Shape) -> Shape:
    call.tx.delete(_existing(call, request, "kms:DeleteAlias"))
    return {}


@operation("kms", "ListAliases", access=any_resource, honours=["KeyId"], page_key="AliasName")
def list_aliases(call: Call, request: Shape) -> Shape:
    of_key = {"key_id": key_by_id(call, request["KeyId"]).id} if "KeyId" in request else {}
    aliases = [
        {
            "AliasName": alias.name,
            "AliasArn": alias.arn,
            "TargetKeyId": alias.key_id,
            "CreationDate": alias.created,
            "LastUpdatedDate": alias.updated,
        }
        for alias in call.tx.all(Alias, account=call.account, region=call.region, **of_key)
    ]
    return {"Aliases": aliases}


def _existing(call: Call, request: Shape, action: str) -> Alias:
    alias = find_alias(call.tx, call.account, call.region, request["AliasName"])
    check_access(call, call.tx.require(Key, alias.key_id), action, {})
    return alias


def _target(call: Call, request: Shape, action: str) -> Key:
    key = key_by_id(call, request["TargetKeyId"])
    check_access(call, key, action, {})
    others = [a for a in call.tx.all(Alias, key_id=key.id) if a.name != request["AliasName"]]
    if len(others) >= MAX_ALIASES_OF_A_KEY:
        message = f"{key.arn} has {MAX_ALIASES_OF_A_KEY} aliases, which is the limit."
        raise AwsError("LimitExceededException", message)
    return check_not_pending_deletion(key)
