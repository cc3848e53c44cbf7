"""Finds the key that a request names, if both its own policy and IAM let the caller at it."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from marram.api.operation import Access, Call, Handler, Shape, operation
from marram.cloud.iam.policy.variables import Context
from marram.cloud.kms.key_policies import authorize_key
from marram.cloud.kms.keys import check_enabled, find_key, is_alias
from marram.cloud.kms.records import Alias, Key
from marram.cloud.tags import tag_conditions
from marram.wire.errors import AwsError, shown

KeyHandler = Callable[[Call, Key, Shape], Shape]

SYMMETRIC = "SYMMETRIC_DEFAULT"
FIXED_PROPERTIES = {"KeySpec": SYMMETRIC, "KeyUsage": "ENCRYPT_DECRYPT", "Origin": "AWS_KMS"}
"""What every key here is."""
FIXED_CONDITIONS = {
    "kms:KeySpec": [SYMMETRIC],
    "kms:KeyUsage": [FIXED_PROPERTIES["KeyUsage"]],
    "kms:KeyOrigin": [FIXED_PROPERTIES["Origin"]],
    "kms:MultiRegion": ["false"],
}


def usable_key(call: Call, name: str, *actions: str) -> Key:
    """The enabled key with this id, ARN or alias, on which the caller may do all of `actions`."""
    key = find_key(call.tx, call.account, call.region, name)
    for action in actions:
        check_access(call, key, action, alias_conditions(name))
    return check_enabled(key)


def check_access(call: Call, key: Key, action: str, context: Context) -> None:
    keys = {
        **call.context,
        **FIXED_CONDITIONS,
        **tag_conditions(None, key.tags),
        "kms:CallerAccount": [call.account],
        "kms:ResourceAliases": [alias.name for alias in call.tx.all(Alias, key_id=key.id)],
        **context,
    }
    authorize_key(call.tx, call.caller, key, action, keys)


def alias_conditions(name: str) -> Context:
    return {"kms:RequestAlias": [name.split(":", 5)[-1]]} if is_alias(name) else {}


def key_by_id(call: Call, name: str) -> Key:
    if is_alias(name):
        message = f"{shown(name)} is an alias, and this operation takes a key's id or ARN."
        raise AwsError("InvalidArnException", message)
    return find_key(call.tx, call.account, call.region, name)


def decided_by_key(call: Call, request: Shape) -> Iterable[Access]:
    """A key's policy can allow what IAM does not, so the dispatcher cannot decide."""
    return ()


def key_operation(
    name: str,
    *,
    honours: Iterable[str] = (),
    defaults: Mapping[str, object] | None = None,
    page_key: str | Callable[[Any], str] | None = None,
    takes_alias: bool = False,
    conditions: Callable[[Shape], Context] = lambda request: {},
) -> Callable[[KeyHandler], Handler]:
    """Register a handler that is given the key in `KeyId`, once the caller is allowed."""

    def register(handler: KeyHandler) -> Handler:
        @operation(
            "kms",
            name,
            access=decided_by_key,
            honours=["KeyId", *honours],
            defaults=defaults,
            page_key=page_key,
        )
        def handle(call: Call, request: Shape) -> Shape:
            given = request["KeyId"]
            if takes_alias:
                key = find_key(call.tx, call.account, call.region, given)
            else:
                key = key_by_id(call, given)
            context = {**alias_conditions(given), **conditions(request)}
            check_access(call, key, f"kms:{name}", context)
            return handler(call, key, request)

        return handle

    return register
