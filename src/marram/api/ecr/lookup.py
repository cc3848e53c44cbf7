"""The repository that a request names, if IAM and its own policy let the caller at it."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from marram.api.operation import Access, Call, Handler, Shape, operation
from marram.api.tag_lists import tag_map
from marram.cloud.ecr.names import RegistryId
from marram.cloud.ecr.records import Repository
from marram.cloud.ecr.repositories import authorize_repository, require_repository
from marram.cloud.tags import tag_conditions
from marram.wire.errors import AwsError, shown

ARN = re.compile(r"arn:aws:ecr:([^:]+):(\d{12}):repository/(.+)")

RepositoryHandler = Callable[[Call, Shape, Repository], Shape]


def invalid_parameter(message: str) -> AwsError:
    return AwsError("InvalidParameterException", message)


def registry_of(call: Call, request: Shape) -> RegistryId:
    return RegistryId(request.get("registryId", call.account), call.region)


def requested_tags(request: Shape) -> dict[str, str]:
    return tag_map(request.get("tags", ()))


def check_access(call: Call, request: Shape, action: str, registry: RegistryId, name: str) -> None:
    context = {**call.context, **tag_conditions(requested_tags(request), None)}
    if removed := request.get("tagKeys"):
        context["aws:TagKeys"] = removed
    authorize_repository(call.tx, call.caller, action, registry, name, context)


def on_repository(
    name: str, *honours: str, by_arn: bool = False, **options: Any
) -> Callable[[RepositoryHandler], Handler]:
    """Register an operation on one repository, which its handler is given."""

    def named(call: Call, request: Shape) -> tuple[RegistryId, str]:
        if by_arn:
            return _in_arn(call, request["resourceArn"])
        return registry_of(call, request), request["repositoryName"]

    def access(call: Call, request: Shape) -> Iterable[Access]:
        check_access(call, request, name, *named(call, request))
        return ()

    def register(handler: RepositoryHandler) -> Handler:
        naming = ["resourceArn"] if by_arn else ["registryId", "repositoryName"]

        @operation("ecr", name, access=access, honours=[*naming, *honours], **options)
        def handle(call: Call, request: Shape) -> Shape:
            return handler(call, request, require_repository(call.tx, *named(call, request)))

        return handle

    return register


def identity(repository: Repository) -> Shape:
    return {"registryId": repository.account, "repositoryName": repository.name}


def _in_arn(call: Call, arn: str) -> tuple[RegistryId, str]:
    found = ARN.fullmatch(arn)
    if found is None or found[1] != call.region:
        raise invalid_parameter(f"{shown(arn)} is not the ARN of a repository in {call.region}.")
    return RegistryId(found[2], call.region), found[3]
