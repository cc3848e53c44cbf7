"""Finds a repository, and decides who may use it."""

from marram.cloud.ecr.names import RegistryId
from marram.cloud.ecr.records import Repository
from marram.cloud.iam.authorization import ResourcePolicy, authorize_by_resource
from marram.cloud.iam.callers import Caller
from marram.cloud.iam.policy.resource_policies import parse_resource_policy
from marram.cloud.iam.policy.variables import Context
from marram.cloud.tags import resource_tag_conditions
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError, shown


def find_repository(tx: Transaction, registry: RegistryId, name: str) -> Repository | None:
    account, region = registry
    return tx.find(Repository, name=name, account=account, region=region, deleting=False)


def require_repository(tx: Transaction, registry: RegistryId, name: str) -> Repository:
    if repository := find_repository(tx, registry, name):
        return repository
    raise AwsError(
        "RepositoryNotFoundException",
        f"The repository with name {shown(name)} does not exist in the registry with id "
        f"'{registry.account}'",
    )


def repositories_in(tx: Transaction, registry: RegistryId) -> list[Repository]:
    return tx.all(Repository, account=registry.account, region=registry.region, deleting=False)


def authorize_repository(
    tx: Transaction, caller: Caller, action: str, registry: RegistryId, name: str, context: Context
) -> None:
    """Either IAM or the repository's policy must allow it, and for another account both.

    A stranger gets the same refusal whether or not the repository exists.
    """
    repository = find_repository(tx, registry, name)
    text = repository.policy if repository else None
    policy = ResourcePolicy(
        "resource-based policy",
        parse_resource_policy(text, resource_implied=True) if text else (),
        Repository.arn_of(*registry, name),
        registry.account,
        caller.arn,
        caller.principal_arn,
        optional=True,
    )
    tags = resource_tag_conditions("ecr", repository.tags if repository else {})
    authorize_by_resource(tx, caller, policy, f"ecr:{action}", {**context, **tags})


def described(repository: Repository) -> str:
    """As ECR's messages name it."""
    if repository.loaded:
        return f"the loaded repository '{repository.name}'"
    return (
        f"the repository with name '{repository.name}' in the registry with id "
        f"'{repository.account}'"
    )
