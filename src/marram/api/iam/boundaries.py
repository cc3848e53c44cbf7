"""Permissions boundaries of users and roles."""

from typing import Any

from marram.api.iam.subjects import ACTORS, POLICY, Request, Subject
from marram.api.operation import Call, Shape, operation
from marram.cloud.iam.records import Actor
from marram.wire.errors import AwsError


def requested_boundary(call: Call, request: Request) -> str | None:
    arn = request.get("PermissionsBoundary")
    return POLICY.get_to_attach(call, {"PolicyArn": arn}).arn if arn else None


def with_boundary(shape: Shape, actor: Actor) -> Shape:
    # The model's enum has another word for the type, but this is what AWS answers.
    boundary = {"PermissionsBoundaryType": "Policy", "PermissionsBoundaryArn": actor.boundary_arn}
    return shape | {"PermissionsBoundary": boundary if actor.boundary_arn else None}


def _declare(subject: Subject[Any]) -> None:
    title, member, access = subject.title, subject.member, subject.access

    @operation(
        "iam",
        f"Put{title}PermissionsBoundary",
        access=access,
        honours=[member, "PermissionsBoundary"],
    )
    def put(call: Call, request: Request) -> Shape:
        actor = subject.get_to_change(call, request)
        call.tx.update(actor, boundary_arn=requested_boundary(call, request))
        return {}

    @operation("iam", f"Delete{title}PermissionsBoundary", access=access, honours=[member])
    def delete(call: Call, request: Request) -> Shape:
        actor = subject.get_to_change(call, request)
        if actor.boundary_arn is None:
            message = f"The {actor.noun()} {actor.name} has no permissions boundary."
            raise AwsError("NoSuchEntity", message)
        call.tx.update(actor, boundary_arn=None)
        return {}


for subject in ACTORS:
    _declare(subject)
