"""Repositories and their settings."""

from collections.abc import Iterable

from marram.api.ecr.lookup import (
    check_access,
    identity,
    invalid_parameter,
    on_repository,
    registry_of,
)
from marram.api.ecr.tags import tagged
from marram.api.operation import Access, Call, Shape, operation
from marram.cloud.ecr.images import images_in
from marram.cloud.ecr.names import publish_registry, registry_name
from marram.cloud.ecr.records import Repository
from marram.cloud.ecr.repositories import (
    described,
    find_repository,
    repositories_in,
    require_repository,
)
from marram.cloud.record import new_id
from marram.wire.errors import AwsError

MUTABILITY, FILTERS = "imageTagMutability", "imageTagMutabilityExclusionFilters"
SCANNING = "imageScanningConfiguration"
ENCRYPTION, DEFAULT_ENCRYPTION = "encryptionConfiguration", {"encryptionType": "AES256"}
WITH_EXCLUSION = "_WITH_EXCLUSION"


def _creating(call: Call, request: Shape) -> Iterable[Access]:
    for action in ("CreateRepository", *(["TagResource"] if request.get("tags") else [])):
        check_access(call, request, action, registry_of(call, request), request["repositoryName"])
    return ()


def _describing(call: Call, request: Shape) -> Iterable[Access]:
    for name in request.get("repositoryNames", ["*"]):
        check_access(call, request, "DescribeRepositories", registry_of(call, request), name)
    return ()


@operation(
    "ecr",
    "CreateRepository",
    access=_creating,
    honours=["registryId", "repositoryName", "tags", MUTABILITY, FILTERS],
    recorded=[SCANNING, f"{ENCRYPTION}.encryptionType"],
)
def create_repository(call: Call, request: Shape) -> Shape:
    name, registry = request["repositoryName"], registry_of(call, request)
    if (kind := request.get(ENCRYPTION, DEFAULT_ENCRYPTION)["encryptionType"]) != "AES256":
        raise AwsError(
            "UnsupportedParameter",
            f"Marram does not encrypt layers, so it refuses the encryptionType {kind}. "
            "AWS's default, AES256, is recorded only.",
        )
    if existing := find_repository(call.tx, registry, name):
        message = f"There is already {described(existing)}"
        raise AwsError("RepositoryAlreadyExistsException", message)
    publish_registry(call.tx, *registry)
    repository = Repository(
        id=new_id("repo"),
        account=registry.account,
        region=registry.region,
        name=name,
        tags=tagged({}, request),
        scan_on_push=request.get(SCANNING, {}).get("scanOnPush", False),
    )
    return {"repository": _shape(call, _set_mutability(call, request, repository))}


@operation(
    "ecr",
    "DescribeRepositories",
    access=_describing,
    honours=["registryId", "repositoryNames"],
    page_key="repositoryName",
)
def describe_repositories(call: Call, request: Shape) -> Shape:
    registry, names = registry_of(call, request), set(request.get("repositoryNames", ()))
    named = [require_repository(call.tx, registry, name) for name in sorted(names)]
    return {"repositories": [_shape(call, r) for r in named or repositories_in(call.tx, registry)]}


@on_repository("DeleteRepository", "force")
def delete_repository(call: Call, request: Shape, repository: Repository) -> Shape:
    if not request.get("force") and images_in(call.tx, repository):
        raise AwsError(
            "RepositoryNotEmptyException",
            f"Cannot delete {described(repository)} because it still contains images. "
            "Delete them first, or use force.",
        )
    return {"repository": _shape(call, call.tx.update(repository, deleting=True))}


@on_repository("PutImageTagMutability", MUTABILITY, FILTERS)
def put_image_tag_mutability(call: Call, request: Shape, repository: Repository) -> Shape:
    return identity(repository) | _mutability(_set_mutability(call, request, repository))


@on_repository("PutImageScanningConfiguration", recorded=[SCANNING])
def put_image_scanning_configuration(call: Call, request: Shape, repository: Repository) -> Shape:
    scan_on_push = request[SCANNING].get("scanOnPush", False)
    call.tx.update(repository, scan_on_push=scan_on_push)
    return identity(repository) | {SCANNING: {"scanOnPush": scan_on_push}}


def _set_mutability(call: Call, request: Shape, repository: Repository) -> Repository:
    mutability = request.get(MUTABILITY, "MUTABLE")
    patterns = tuple(each["filter"] for each in request.get(FILTERS, ()))
    if mutability.endswith(WITH_EXCLUSION) != bool(patterns):
        need = "takes no" if patterns else "needs"
        raise invalid_parameter(f"The {MUTABILITY} {mutability} {need} {FILTERS}.")
    immutable = mutability.startswith("IMMUTABLE")
    return call.tx.update(repository, immutable=immutable, mutability_exclusions=patterns)


def _mutability(repository: Repository) -> Shape:
    rule = "IMMUTABLE" if repository.immutable else "MUTABLE"
    filters = [{"filterType": "WILDCARD", "filter": p} for p in repository.mutability_exclusions]
    return {MUTABILITY: rule + WITH_EXCLUSION, FILTERS: filters} if filters else {MUTABILITY: rule}


def _shape(call: Call, repository: Repository) -> Shape:
    host = registry_name(call.tx, repository.account, repository.region)
    return {
        **identity(repository),
        **_mutability(repository),
        "repositoryArn": repository.arn,
        "repositoryUri": f"{host}/{repository.name}",
        "createdAt": repository.created,
        SCANNING: {"scanOnPush": repository.scan_on_push},
        ENCRYPTION: DEFAULT_ENCRYPTION,
    }
