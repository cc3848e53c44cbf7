"""Access keys. Only CreateAccessKey ever shows the secret."""

from marram.api.iam.subjects import USER, Request
from marram.api.operation import Call, Shape, operation
from marram.cloud.iam.access_keys import new_access_key
from marram.cloud.iam.console_passes import revoke_passes
from marram.cloud.iam.records import AccessKey, User
from marram.wire.errors import AwsError


@operation("iam", "CreateAccessKey", access=USER.access, honours=["UserName"])
def create_access_key(call: Call, request: Request) -> Shape:
    user = USER.get(call, request)
    key = new_access_key(call.tx, user)
    return {"AccessKey": _shape(user, key) | {"SecretAccessKey": key.secret_access_key}}


@operation(
    "iam", "ListAccessKeys", access=USER.access, honours=["UserName"], page_key="AccessKeyId"
)
def list_access_keys(call: Call, request: Request) -> Shape:
    user = USER.get(call, request)
    keys = call.tx.all(AccessKey, user_id=user.id)
    return {"AccessKeyMetadata": [_shape(user, key) for key in keys]}


@operation(
    "iam", "UpdateAccessKey", access=USER.access, honours=["UserName", "AccessKeyId", "Status"]
)
def update_access_key(call: Call, request: Request) -> Shape:
    key, status = _key(call, request), request["Status"]
    if status not in ("Active", "Inactive"):
        raise AwsError("InvalidInput", f"The key {key.id} can be Active or Inactive, not {status}.")
    call.tx.update(key, active=status == "Active")
    if status == "Inactive":
        revoke_passes(call.tx, key.id)
    return {}


@operation("iam", "DeleteAccessKey", access=USER.access, honours=["UserName", "AccessKeyId"])
def delete_access_key(call: Call, request: Request) -> Shape:
    call.tx.delete(_key(call, request))
    return {}


def _key(call: Call, request: Request) -> AccessKey:
    user, key_id = USER.get(call, request), request["AccessKeyId"]
    key = call.tx.get(AccessKey, key_id)
    if key is None or key.user_id != user.id:
        raise AwsError("NoSuchEntity", f"The user {user.name} has no access key {key_id}.")
    return key


def _shape(user: User, key: AccessKey) -> Shape:
    return {
        "UserName": user.name,
        "AccessKeyId": key.id,
        "Status": "Active" if key.active else "Inactive",
        "CreateDate": key.created,
    }
