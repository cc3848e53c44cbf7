"""Attaching managed policies to users, roles and groups."""

from dataclasses import replace
from typing import Any

from marram.api.iam.subjects import IDENTITIES, POLICY, Request, Subject, on_path
from marram.api.operation import Access, Call, Shape, operation
from marram.cloud.iam.policies import require_policy
from marram.wire.errors import AwsError

MAX_ATTACHED_POLICIES = 20


def _declare(subject: Subject[Any]) -> None:
    title, member = subject.title, subject.member

    def access(call: Call, request: Request) -> list[Access]:
        (needed,) = subject.access(call, request)
        context = {**needed.context, "iam:PolicyARN": [request["PolicyArn"]]}
        return [replace(needed, context=context)]

    @operation("iam", f"Attach{title}Policy", access=access, honours=[member, "PolicyArn"])
    def attach(call: Call, request: Request) -> Shape:
        identity, policy = subject.get_to_change(call, request), POLICY.get_to_attach(call, request)
        arns = tuple(dict.fromkeys([*identity.policy_arns, policy.arn]))
        if len(arns) > MAX_ATTACHED_POLICIES:
            raise AwsError(
                "LimitExceeded",
                f"The {identity.noun()} {identity.name} has {MAX_ATTACHED_POLICIES} policies "
                "attached, which is the limit.",
            )
        call.tx.update(identity, policy_arns=arns)
        return {}

    @operation("iam", f"Detach{title}Policy", access=access, honours=[member, "PolicyArn"])
    def detach(call: Call, request: Request) -> Shape:
        identity, policy = subject.get_to_change(call, request), POLICY.get(call, request)
        if policy.arn not in identity.policy_arns:
            raise AwsError(
                "NoSuchEntity",
                f"Policy {policy.arn} is not attached to the {identity.noun()} {identity.name}.",
            )
        arns = tuple(arn for arn in identity.policy_arns if arn != policy.arn)
        call.tx.update(identity, policy_arns=arns)
        return {}

    @operation(
        "iam",
        f"ListAttached{title}Policies",
        access=subject.access,
        honours=[member, "PathPrefix"],
        page_key="PolicyArn",
    )
    def list_attached(call: Call, request: Request) -> Shape:
        arns = subject.get(call, request).policy_arns
        policies = [require_policy(call.tx, call.account, arn) for arn in arns]
        return {
            "AttachedPolicies": [
                {"PolicyName": policy.name, "PolicyArn": policy.arn}
                for policy in policies
                if on_path(policy, request)
            ]
        }


for subject in IDENTITIES:
    _declare(subject)
