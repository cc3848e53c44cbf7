"""Calls, in which the refusal of a request is told apart from a passing failure."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import structlog

from marram.guest.ingress.model import Pairs, Shape
from marram.guest.ingress.problems import Refused
from marram.kube.objects import KubeError
from marram.wire.errors import AwsError

if TYPE_CHECKING:
    from marram.guest.control.aws import Aws

OF_THE_CALLER = ("AccessDenied", "Unauthorized", "Auth", "Expired", "Throttl", "RequestLimit")
"""How the codes begin that say nothing of the request."""

log = structlog.get_logger()


async def write(aws: "Aws", service: str, operation: str, /, **request: Any) -> Shape:
    try:
        answer = await aws.call(service, operation, **request)
    except AwsError as error:
        if error.status not in (400, 404, 409) or error.code.startswith(OF_THE_CALLER):
            raise
        name = operation.title().replace("_", "")
        raise Refused(f"{name} was refused. {error}", error.code) from None
    named = (v for k, v in request.items() if k.endswith(("Arn", "Name", "GroupId")))
    log.info(operation, of=next(named, None))
    return answer


@contextmanager
def cluster_refusals() -> Iterator[None]:
    """A quota or an admission policy refuses one object, which is no reason to stop for others."""
    try:
        yield
    except KubeError as error:
        if error.status not in (400, 403, 413, 422):
            raise
        raise Refused(str(error)) from None


def as_entries(pairs: Mapping[str, str]) -> list[Shape]:
    return [{"Key": key, "Value": value} for key, value in pairs.items()]


def as_pairs(entries: Iterable[Shape]) -> Pairs:
    return {entry["Key"]: entry.get("Value", "") for entry in entries}


def tags_of(shape: Shape) -> Pairs:
    return as_pairs(shape.get("Tags", ()))


def where(filters: Mapping[str, Iterable[str]]) -> list[Shape]:
    return [{"Name": name, "Values": list(values)} for name, values in filters.items()]


def batches(items: list[Any], size: int) -> list[list[Any]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
