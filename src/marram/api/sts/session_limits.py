"""The policies and tags that a request gives a new session."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass

from marram.api.operation import Call, Shape
from marram.cloud.iam.callers import Caller, SessionPolicies
from marram.cloud.iam.policies import find_policy
from marram.cloud.iam.policy.documents import parse_policy
from marram.cloud.iam.policy.syntax import MalformedPolicy
from marram.cloud.iam.records import Role
from marram.cloud.iam.tagging import tagged
from marram.wire.errors import AwsError, shown

MAX_POLICY_ARNS = 10
MAX_POLICY_LENGTH = 2048
MAX_PACKED_LENGTH = 4096
"""Of policies and tags together. The token holds them, and travels with every request."""


@dataclass(frozen=True, slots=True)
class SessionTags:
    values: Mapping[str, str]
    transitive_keys: tuple[str, ...] = ()


def read_tags(caller: Caller, request: Shape) -> SessionTags:
    """Those that are asked for, and the caller's transitive ones."""
    try:
        asked = tagged(Role, {}, [(tag["Key"], tag["Value"]) for tag in request.get("Tags", ())])
    except AwsError as error:
        raise _invalid(error.message) from None
    spelling = {key.lower(): key for key in asked}
    for key in caller.transitive_keys:
        if key.lower() in spelling:
            raise _invalid(
                f"The tag {key} is transitive from the calling session, and so is fixed."
            )
    transitive = list(caller.transitive_keys)
    for key in request.get("TransitiveTagKeys", ()):
        if key.lower() not in spelling:
            raise _invalid(f"The transitive tag key {key} is not among the request's tags.")
        transitive.append(spelling[key.lower()])
    inherited = {key: caller.session_tags[key] for key in caller.transitive_keys}
    return SessionTags(inherited | asked, tuple(dict.fromkeys(transitive)))


def read_policies(call: Call, role: Role, request: Shape) -> SessionPolicies | None:
    inline = request.get("Policy")
    arns = tuple(each.get("arn", "") for each in request.get("PolicyArns", ()))
    if len(arns) > MAX_POLICY_ARNS:
        message = f"PolicyArns has {len(arns)} items, and the limit is {MAX_POLICY_ARNS}."
        raise AwsError("ValidationError", message)
    for arn in arns:
        if find_policy(call.tx, role.account, arn) is None:
            raise MalformedPolicy(f"The account {role.account} has no policy {shown(arn)}.")
    if inline and len(inline) > MAX_POLICY_LENGTH:
        message = f"Policy has {len(inline)} characters, and the limit is {MAX_POLICY_LENGTH}."
        raise AwsError("ValidationError", message)
    if inline:
        parse_policy(inline)
        inline = json.dumps(json.loads(inline), separators=(",", ":"))
    return SessionPolicies(inline, arns) if inline or arns else None


def packed_percentage(policies: SessionPolicies | None, tags: SessionTags) -> int | None:
    """How much of a token's room they take. Over all of it, they are refused."""
    texts = [*tags.values, *tags.values.values(), *tags.transitive_keys]
    if policies:
        texts += [policies.inline or "", *policies.arns]
    length = len("".join(texts).encode())
    percentage = math.ceil(100 * length / MAX_PACKED_LENGTH)
    if length > MAX_PACKED_LENGTH:
        raise AwsError(
            "PackedPolicyTooLarge",
            f"The session's policies and tags take {percentage}% of the {MAX_PACKED_LENGTH} bytes "
            "allotted to them.",
        )
    return percentage or None


def _invalid(message: str) -> AwsError:
    return AwsError("InvalidParameterValue", message)
