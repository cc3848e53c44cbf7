"""A repository's own policy, which can let other accounts in."""

from marram.api.ecr.lookup import (
    check_access,
    identity,
    invalid_parameter,
    on_repository,
    registry_of,
)
from marram.api.operation import Call, Shape
from marram.cloud.ecr.records import Repository
from marram.cloud.ecr.repositories import described
from marram.cloud.iam.authorization import AccessDenied
from marram.cloud.iam.policy.resource_policies import parse_resource_policy
from marram.cloud.iam.policy.syntax import MalformedPolicy
from marram.wire.errors import AwsError

SET = "SetRepositoryPolicy"


@on_repository(SET, "policyText", "force")
def set_repository_policy(call: Call, request: Shape, repository: Repository) -> Shape:
    repository = call.tx.update(repository, policy=request["policyText"])
    try:
        parse_resource_policy(request["policyText"], resource_implied=True)
        if not request.get("force"):
            check_access(call, request, SET, registry_of(call, request), repository.name)
    except MalformedPolicy as error:
        raise invalid_parameter(f"Invalid repository policy provided. {error.message}") from None
    except AccessDenied:
        message = "The policy would keep you from setting another. Use force to set it anyway."
        raise invalid_parameter(message) from None
    return _shape(repository)


@on_repository("GetRepositoryPolicy")
def get_repository_policy(call: Call, request: Shape, repository: Repository) -> Shape:
    return _shape(repository)


@on_repository("DeleteRepositoryPolicy")
def delete_repository_policy(call: Call, request: Shape, repository: Repository) -> Shape:
    call.tx.update(repository, policy=None)
    return _shape(repository)


def _shape(repository: Repository) -> Shape:
    if repository.policy is None:
        message = f"Repository policy does not exist for {described(repository)}"
        raise AwsError("RepositoryPolicyNotFoundException", message)
    return identity(repository) | {"policyText": repository.policy}
