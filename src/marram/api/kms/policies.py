"""The one policy that each key has."""

import msgspec

from marram.api.kms.lookup import check_access, key_operation
from marram.api.operation import Call, Shape
from marram.cloud.iam.authorization import AccessDenied
from marram.cloud.iam.policy.variables import Context
from marram.cloud.kms.key_policies import check_policy, malformed
from marram.cloud.kms.records import Key
from marram.wire.errors import AwsError, shown

POLICY_NAME = "default"
BYPASS = "BypassPolicyLockoutSafetyCheck"


def bypass_conditions(request: Shape) -> Context:
    return {f"kms:{BYPASS}": ["true" if request.get(BYPASS) else "false"]}


def check_new_policy(call: Call, key: Key, request: Shape) -> None:
    """`key` has the new policy already."""
    check_policy(call.tx, key.account, key.policy)
    if request.get(BYPASS):
        return
    try:
        check_access(call, key, "kms:PutKeyPolicy", bypass_conditions(request))
    except AccessDenied:
        raise malformed(
            "The new key policy will not allow you to update the key policy in the future. "
            f"Let {call.caller.principal_arn} call kms:PutKeyPolicy, or set {BYPASS}."
        ) from None


@key_operation("GetKeyPolicy", honours=["PolicyName"])
def get_key_policy(call: Call, key: Key, request: Shape) -> Shape:
    _check_name(request)
    return {"Policy": key.policy, "PolicyName": POLICY_NAME}


@key_operation(
    "PutKeyPolicy", honours=["PolicyName", "Policy", BYPASS], conditions=bypass_conditions
)
def put_key_policy(call: Call, key: Key, request: Shape) -> Shape:
    _check_name(request)
    changed = msgspec.structs.replace(key, policy=request["Policy"])
    check_new_policy(call, changed, request)
    call.tx.put(changed)
    return {}


@key_operation("ListKeyPolicies")
def list_key_policies(call: Call, key: Key, request: Shape) -> Shape:
    return {"PolicyNames": [POLICY_NAME]}


def _check_name(request: Shape) -> None:
    if (name := request.get("PolicyName", POLICY_NAME)) != POLICY_NAME:
        message = f"There is no policy {shown(name)}. A key's only policy is '{POLICY_NAME}'."
        raise AwsError("NotFoundException", message)
