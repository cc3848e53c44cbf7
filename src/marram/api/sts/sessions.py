"""Who the caller is, and becoming a role."""

from datetime import timedelta
from typing import TYPE_CHECKING

from marram.api.operation import Access, Call, Shape, operation
from marram.cloud.iam.authorization import authorize_assuming, untrusted
from marram.cloud.iam.callers import Caller
from marram.cloud.iam.records import DEFAULT_SESSION_SECONDS, Role
from marram.cloud.iam.roles import role_by_arn
from marram.cloud.iam.sessions import issue_session
from marram.cloud.iam.tagging import resource_conditions
from marram.wire.errors import AwsError

if TYPE_CHECKING:
    from types_boto3_sts.type_defs import AssumeRoleRequestTypeDef

MAX_CHAINED_SECONDS = 3600


def _no_permission(call: Call, request: object) -> list[Access]:
    return []


@operation("sts", "GetCallerIdentity", access=_no_permission)
def get_caller_identity(call: Call, request: object) -> Shape:
    return {"UserId": call.caller.user_id, "Account": call.account, "Arn": call.caller.arn}


@operation(
    "sts",
    "AssumeRole",
    # The trust policy decides whether the caller needs a permission of its own.
    access=_no_permission,
    honours=["RoleArn", "RoleSessionName", "DurationSeconds", "ExternalId"],
)
def assume_role(call: Call, request: "AssumeRoleRequestTypeDef") -> Shape:
    role = role_by_arn(call.tx, request["RoleArn"])
    if role is None:
        raise untrusted(call.caller, request["RoleArn"])
    name = request["RoleSessionName"]
    context = {
        **call.context,
        **resource_conditions(role),
        "sts:RoleSessionName": [name],
        "sts:ExternalId": [request["ExternalId"]] if "ExternalId" in request else [],
    }
    authorize_assuming(call.tx, call.caller, role, context)
    seconds = request.get("DurationSeconds", DEFAULT_SESSION_SECONDS)
    _check_duration(call.caller, role, seconds)
    session = issue_session(call.tx, role, name, timedelta(seconds=seconds))
    return {
        "Credentials": {
            "AccessKeyId": session.access_key_id,
            "SecretAccessKey": session.secret_access_key,
            "SessionToken": session.session_token,
            "Expiration": session.expires,
        },
        "AssumedRoleUser": {"AssumedRoleId": role.session_id(name), "Arn": role.session_arn(name)},
    }


def _check_duration(caller: Caller, role: Role, seconds: int) -> None:
    if caller.session_name and seconds > MAX_CHAINED_SECONDS:
        limit = "the 1 hour session limit for roles assumed by role chaining"
    elif seconds > role.max_session_seconds:
        limit = f"the MaxSessionDuration of the role {role.name}, {role.max_session_seconds}"
    else:
        return
    raise AwsError("ValidationError", f"The requested DurationSeconds, {seconds}, exceeds {limit}.")
