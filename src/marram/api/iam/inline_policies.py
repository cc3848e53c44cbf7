"""Inline policies of users, roles and groups."""

from collections.abc import Mapping
from typing import Any

from marram.api.iam.shapes import encoded
from marram.api.iam.subjects import GROUP, ROLE, USER, Request, Subject
from marram.api.operation import Call, Shape, operation
from marram.cloud.iam.policy.documents import check_size, parse_policy
from marram.cloud.iam.records import Identity
from marram.wire.errors import AwsError


def _declare(subject: Subject[Any], max_total_size: int) -> None:
    title, member, access = subject.title, subject.member, subject.access

    @operation(
        "iam", f"Put{title}Policy", access=access, honours=[member, "PolicyName", "PolicyDocument"]
    )
    def put(call: Call, request: Request) -> Shape:
        identity = subject.get_to_change(call, request)
        name, document = request["PolicyName"], request["PolicyDocument"]
        policies = _without(identity.inline_policies, name) | {name: document}
        what = f"The inline policies of the {identity.noun()} {identity.name}"
        check_size("".join(policies.values()), max_total_size, what)
        parse_policy(document)
        call.tx.update(identity, inline_policies=policies)
        return {}

    @operation("iam", f"Get{title}Policy", access=access, honours=[member, "PolicyName"])
    def get(call: Call, request: Request) -> Shape:
        identity = subject.get(call, request)
        name = _stored_name(identity, request["PolicyName"])
        document = encoded(identity.inline_policies[name])
        return {member: identity.name, "PolicyName": name, "PolicyDocument": document}

    @operation("iam", f"List{title}Policies", access=access, honours=[member])
    def list_names(call: Call, request: Request) -> Shape:
        return {"PolicyNames": list(subject.get(call, request).inline_policies)}

    @operation("iam", f"Delete{title}Policy", access=access, honours=[member, "PolicyName"])
    def delete(call: Call, request: Request) -> Shape:
        identity = subject.get_to_change(call, request)
        name = _stored_name(identity, request["PolicyName"])
        call.tx.update(identity, inline_policies=_without(identity.inline_policies, name))
        return {}


def _without(policies: Mapping[str, str], name: str) -> dict[str, str]:
    return {other: text for other, text in policies.items() if other.lower() != name.lower()}


def _stored_name(identity: Identity, name: str) -> str:
    for stored in identity.inline_policies:
        if stored.lower() == name.lower():
            return stored
    raise AwsError(
        "NoSuchEntity", f"The {identity.noun()} {identity.name} has no inline policy {name}."
    )


_declare(USER, max_total_size=2048)
_declare(GROUP, max_total_size=5120)
_declare(ROLE, max_total_size=10240)
