"""The parts of botocore's service models that a server needs.

The files are decoded here and not by botocore's loader, which keeps all their documentation in
memory and looks for overrides in `~/.aws`.
"""

import gzip
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import msgspec

SIGNING_NAMES = {"elbv2": "elasticloadbalancing"}
"""Where they are not botocore's names. The models have them too, but are slow to load."""


class Failure(msgspec.Struct, rename="camel"):
    code: str | None = None
    http_status_code: int = 400


class Shape(msgspec.Struct, frozen=True, eq=False, rename="camel"):
    type: str
    members: dict[str, "Member"] = {}
    required: tuple[str, ...] = ()
    member: "Member | None" = None
    key: "Member | None" = None
    value: "Member | None" = None
    enum: tuple[str, ...] = ()
    min: int | float | None = None
    max: int | float | None = None
    pattern: str | None = None
    sensitive: bool = False
    error: Failure | None = None

    @property
    def item(self) -> "Member":
        """What a list holds, or a map's values."""
        item = self.member or self.value
        assert item
        return item

    @property
    def entry(self) -> "Shape":
        """A map's key and value, as the structure that forms and XML make of them."""
        assert self.key
        return Shape("structure", {"key": self.key, "value": self.item})


EMPTY = Shape("structure")


class Member(msgspec.Struct, eq=False, rename="camel"):
    shape_name: str = msgspec.field(default="", name="shape")
    shape: Shape = msgspec.field(default=EMPTY, name="(linked after decoding)")
    location: str | None = None
    location_name: str | None = None
    query_name: str | None = None
    result_wrapper: str | None = None
    idempotency_token: bool = False


class Http(msgspec.Struct, rename="camel"):
    method: str
    request_uri: str
    response_code: int = 200


class OperationModel(msgspec.Struct, eq=False):
    name: str
    http: Http
    input: Member = msgspec.field(default_factory=Member)
    output: Member = msgspec.field(default_factory=Member)


class Metadata(msgspec.Struct, rename="camel"):
    protocol: str
    api_version: str
    xml_namespace: str = ""
    target_prefix: str = ""
    json_version: str = "1.1"


class Paginator(msgspec.Struct):
    input_token: str
    output_token: str
    result_key: str | list[str]
    limit_key: str | None = None
    more_results: str | None = None

    @property
    def paged_members(self) -> list[str]:
        return [self.result_key] if isinstance(self.result_key, str) else self.result_key


@dataclass(frozen=True, eq=False)
class ServiceModel:
    name: str
    metadata: Metadata
    operations: dict[str, OperationModel]
    paginators: dict[str, Paginator]
    error_statuses: dict[str, int]


class _ServiceFile(msgspec.Struct):
    metadata: Metadata
    operations: dict[str, OperationModel]
    shapes: dict[str, Shape]


class _PaginatorFile(msgspec.Struct):
    pagination: dict[str, Paginator]


def signing_name(service: str) -> str:
    """What stands for a service in a credential scope, and before the colon in an IAM action."""
    return SIGNING_NAMES.get(service, service)


@cache
def service_model(name: str) -> ServiceModel:
    """The newest model of a service, by botocore's name for it."""
    folder = max((files("botocore") / "data" / name).iterdir(), key=lambda version: version.name)
    text = gzip.decompress((folder / "service-2.json.gz").read_bytes())
    service = msgspec.json.decode(text, type=_ServiceFile)
    _link(service)
    paging = msgspec.json.decode((folder / "paginators-1.json").read_bytes(), type=_PaginatorFile)
    statuses = {
        shape.error.code or shape_name: shape.error.http_status_code
        for shape_name, shape in service.shapes.items()
        if shape.error
    }
    return ServiceModel(name, service.metadata, service.operations, paging.pagination, statuses)


def _link(service: _ServiceFile) -> None:
    members: list[Member | None] = []
    for operation in service.operations.values():
        members += (operation.input, operation.output)
    for shape in service.shapes.values():
        members += (*shape.members.values(), shape.member, shape.key, shape.value)
    for member in members:
        if member and member.shape_name:
            member.shape = service.shapes[member.shape_name]
