"""Who the caller is, and becoming a role."""

import re
from datetime import timedelta

from marram.api.operation import Access, Call, Shape, operation
from marram.api.sts.session_limits import SessionTags, packed_percentage, read_policies, read_tags
from marram.cloud.iam.authorization import (
    authorize_assuming,
    trusts_web_identity,
    untrusted,
    untrusted_web_identity,
)
from marram.cloud.iam.callers import WebIdentity
from marram.cloud.iam.policy.variables import Context
from marram.cloud.iam.records import DEFAULT_SESSION_SECONDS, Role
from marram.cloud.iam.roles import role_by_arn
from marram.cloud.iam.sessions import issue_session
from marram.cloud.iam.tagging import resource_conditions
from marram.cloud.iam.web_identity import verify_web_identity
from marram.cloud.tags import tag_conditions
from marram.wire.errors import AwsError, shown

MAX_CHAINED_SECONDS = 3600
ROLE_ARN = re.compile(r"arn:aws:iam::([0-9]{12}):role/.+")
SESSION_MEMBERS = ["RoleArn", "RoleSessionName", "DurationSeconds", "Policy", "PolicyArns"]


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
    honours=[*SESSION_MEMBERS, "ExternalId", "Tags", "TransitiveTagKeys"],
)
def assume_role(call: Call, request: Shape) -> Shape:
    tags = read_tags(call.caller, request)
    role = role_by_arn(call.tx, request["RoleArn"])
    if role is None:
        raise untrusted(call.caller, request["RoleArn"])
    context = {
        **_context(call, role, request),
        **tag_conditions(tags.values, None),
        "sts:TransitiveTagKeys": tags.transitive_keys,
        "sts:ExternalId": [request["ExternalId"]] if "ExternalId" in request else [],
    }
    authorize_assuming(call.tx, call.caller, role, context)
    if tags.values:
        authorize_assuming(call.tx, call.caller, role, context, "sts:TagSession")
    if call.caller.session_name:
        limit = "the 1 hour session limit for roles assumed by role chaining"
        _check_duration(request, MAX_CHAINED_SECONDS, limit)
    return _new_session(call, role, request, tags)


@operation(
    "sts",
    "AssumeRoleWithWebIdentity",
    access=_no_permission,
    honours=[*SESSION_MEMBERS, "WebIdentityToken"],
    unsigned=True,
)
def assume_role_with_web_identity(call: Call, request: Shape) -> Shape:
    arn = ROLE_ARN.fullmatch(request["RoleArn"])
    if arn is None:
        raise AwsError("ValidationError", f"{shown(request['RoleArn'])} is not the ARN of a role.")
    if "RoleSessionName" not in request:
        message = "The request must contain the parameter RoleSessionName."
        raise AwsError("MissingParameter", message)
    identity = verify_web_identity(call.tx, arn[1], request["WebIdentityToken"])
    role = role_by_arn(call.tx, arn[0])
    if role is None or not trusts_web_identity(role, identity, _context(call, role, request)):
        raise untrusted_web_identity(identity, arn[0])
    return _new_session(call, role, request, SessionTags({}), identity) | {
        "SubjectFromWebIdentityToken": identity.subject,
        "Audience": identity.audience,
        "Provider": identity.provider_arn,
    }


def _context(call: Call, role: Role, request: Shape) -> Context:
    name = request["RoleSessionName"]
    return {**call.context, **resource_conditions(role), "sts:RoleSessionName": [name]}


def _new_session(
    call: Call, role: Role, request: Shape, tags: SessionTags, identity: WebIdentity | None = None
) -> Shape:
    name, longest = request["RoleSessionName"], role.max_session_seconds
    _check_duration(request, longest, f"the MaxSessionDuration of the role {role.name}, {longest}")
    policies = read_policies(call, role, request)
    packed = packed_percentage(policies, tags)
    session = issue_session(
        call.tx,
        role,
        name,
        timedelta(seconds=request.get("DurationSeconds", DEFAULT_SESSION_SECONDS)),
        tags=tags.values,
        transitive_keys=tags.transitive_keys,
        policies=policies,
        web_identity=identity,
    )
    return {
        "Credentials": {
            "AccessKeyId": session.access_key_id,
            "SecretAccessKey": session.secret_access_key,
            "SessionToken": session.session_token,
            "Expiration": session.expires,
        },
        "AssumedRoleUser": {"AssumedRoleId": role.session_id(name), "Arn": role.session_arn(name)},
        "PackedPolicySize": packed,
    }


def _check_duration(request: Shape, longest: int, limit: str) -> None:
    if (seconds := request.get("DurationSeconds", 0)) > longest:
        message = f"The requested DurationSeconds, {seconds}, exceeds {limit}."
        raise AwsError("ValidationError", message)
