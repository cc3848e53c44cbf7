"""Tags of users, roles, instance profiles, policies and OIDC providers."""

from typing import Any

from marram.api.iam.shapes import tag_shapes
from marram.api.iam.subjects import (
    INSTANCE_PROFILE,
    OIDC_PROVIDER,
    POLICY,
    ROLE,
    USER,
    Request,
    Subject,
    tag_pairs,
)
from marram.api.operation import Call, Shape, operation
from marram.cloud.iam.tagging import tagged, untagged


def _declare(subject: Subject[Any]) -> None:
    title, member, access = subject.title, subject.member, subject.access

    @operation("iam", f"Tag{title}", access=access, honours=[member, "Tags"])
    def tag(call: Call, request: Request) -> Shape:
        entity = subject.get_to_tag(call, request)
        call.tx.update(entity, tags=tagged(subject.kind, entity.tags, tag_pairs(request)))
        return {}

    @operation("iam", f"Untag{title}", access=access, honours=[member, "TagKeys"])
    def untag(call: Call, request: Request) -> Shape:
        entity = subject.get_to_tag(call, request)
        call.tx.update(entity, tags=untagged(subject.kind, entity.tags, request.get("TagKeys", ())))
        return {}

    @operation("iam", f"List{title}Tags", access=access, honours=[member], page_key="Key")
    def list_tags(call: Call, request: Request) -> Shape:
        return {"Tags": tag_shapes(subject.get(call, request))}


for subject in USER, ROLE, INSTANCE_PROFILE, POLICY, OIDC_PROVIDER:
    _declare(subject)
