"""A key's life: made, described, disabled, and deleted after a wait."""

import uuid
from collections.abc import Iterable
from datetime import timedelta

from marram.api.kms.lookup import FIXED_CONDITIONS, FIXED_PROPERTIES, SYMMETRIC, key_operation
from marram.api.kms.policies import BYPASS, bypass_conditions, check_new_policy
from marram.api.kms.tags import requested_tags, tagged
from marram.api.operation import Access, Call, Shape, any_resource, operation
from marram.cloud.kms.key_policies import default_policy
from marram.cloud.kms.keys import check_not_pending_deletion, material_id, new_secret
from marram.cloud.kms.records import Key, Material
from marram.cloud.record import now
from marram.cloud.tags import tag_conditions
from marram.wire.errors import AwsError

MIN_WAIT_DAYS, MAX_WAIT_DAYS = 7, 30


def _creating(call: Call, request: Shape) -> Iterable[Access]:
    tags = requested_tags(request)
    context = {**FIXED_CONDITIONS, **bypass_conditions(request), **tag_conditions(tags, None)}
    yield Access(context=context)
    if tags:
        yield Access(context=context, action="kms:TagResource")


@operation(
    "kms",
    "CreateKey",
    access=_creating,
    honours=["Description", "Policy", "Tags", BYPASS],
    defaults=FIXED_PROPERTIES | {"CustomerMasterKeySpec": SYMMETRIC},
)
def create_key(call: Call, request: Shape) -> Shape:
    key = Key(
        id=str(uuid.uuid4()),
        account=call.account,
        region=call.region,
        tags=tagged({}, request),
        materials=(Material(secret=new_secret()),),
        policy=request.get("Policy") or default_policy(call.account),
        description=request.get("Description", ""),
    )
    if "Policy" in request:
        check_new_policy(call, key, request)
    return {"KeyMetadata": _metadata(call.tx.put(key))}


@key_operation("DescribeKey", takes_alias=True)
def describe_key(call: Call, key: Key, request: Shape) -> Shape:
    return {"KeyMetadata": _metadata(key)}


@operation("kms", "ListKeys", access=any_resource, page_key="KeyId")
def list_keys(call: Call, request: Shape) -> Shape:
    keys = call.tx.all(Key, account=call.account, region=call.region)
    return {"Keys": [{"KeyId": key.id, "KeyArn": key.arn} for key in keys]}


@key_operation("UpdateKeyDescription", honours=["Description"])
def update_key_description(call: Call, key: Key, request: Shape) -> Shape:
    call.tx.update(check_not_pending_deletion(key), description=request["Description"])
    return {}


@key_operation("EnableKey")
def enable_key(call: Call, key: Key, request: Shape) -> Shape:
    call.tx.update(check_not_pending_deletion(key), enabled=True)
    return {}


@key_operation("DisableKey")
def disable_key(call: Call, key: Key, request: Shape) -> Shape:
    call.tx.update(check_not_pending_deletion(key), enabled=False)
    return {}


def _wait_days(request: Shape) -> int:
    return int(request.get("PendingWindowInDays", MAX_WAIT_DAYS))


@key_operation(
    "ScheduleKeyDeletion",
    honours=["PendingWindowInDays"],
    conditions=lambda request: {
        "kms:ScheduleKeyDeletionPendingWindowInDays": [str(_wait_days(request))]
    },
)
def schedule_key_deletion(call: Call, key: Key, request: Shape) -> Shape:
    days = _wait_days(request)
    if not MIN_WAIT_DAYS <= days <= MAX_WAIT_DAYS:
        message = f"PendingWindowInDays is {days}, and must be {MIN_WAIT_DAYS} to {MAX_WAIT_DAYS}."
        raise AwsError("ValidationError", message)
    check_not_pending_deletion(key)
    key = call.tx.update(key, enabled=False, deletion_date=now() + timedelta(days=days))
    return {
        "KeyId": key.arn,
        "KeyState": key.state,
        "DeletionDate": key.deletion_date,
        "PendingWindowInDays": days,
    }


@key_operation("CancelKeyDeletion")
def cancel_key_deletion(call: Call, key: Key, request: Shape) -> Shape:
    if key.deletion_date is None:
        raise AwsError("KMSInvalidStateException", f"{key.arn} is not pending deletion.")
    call.tx.update(key, deletion_date=None)
    return {"KeyId": key.arn}


def _metadata(key: Key) -> Shape:
    return FIXED_PROPERTIES | {
        "AWSAccountId": key.account,
        "KeyId": key.id,
        "Arn": key.arn,
        "CreationDate": key.created,
        "Enabled": key.enabled,
        "Description": key.description,
        "KeyState": key.state,
        "DeletionDate": key.deletion_date,
        "KeyManager": "CUSTOMER",
        "CustomerMasterKeySpec": SYMMETRIC,
        "EncryptionAlgorithms": [SYMMETRIC],
        "MultiRegion": False,
        "CurrentKeyMaterialId": material_id(key.materials[-1]),
    }
