"""Finds a rest-json operation by its method and path, and reads the members in its URL."""

import re
from functools import cache
from typing import Any
from urllib.parse import unquote

from marram.wire.errors import AwsError, shown
from marram.wire.model import OperationModel, ServiceModel
from marram.wire.scalars import read_scalar, unknown_parameter

Route = tuple[re.Pattern[str], OperationModel]


def route(model: ServiceModel, method: str, path: str) -> tuple[OperationModel, dict[str, str]]:
    """The operation, and the labels in its path."""
    for pattern, operation in _routes(model).get((method, path.count("/")), ()):
        if found := pattern.fullmatch(path):
            try:
                labels = found.groupdict().items()
                return operation, {name: unquote(text, errors="strict") for name, text in labels}
            except UnicodeDecodeError:
                raise AwsError("ValidationError", "The path is not valid UTF-8.") from None
    raise AwsError("InvalidAction", f"{model.name} has no operation at {method} {shown(path)}.")


def read_url(
    operation: OperationModel, labels: dict[str, str], query: list[tuple[str, str]]
) -> dict[str, Any]:
    texts = {("uri", name): [text] for name, text in labels.items()}
    for name, text in query:
        texts.setdefault(("querystring", name), []).append(text)
    parameters: dict[str, Any] = {}
    for name, member in operation.input.shape.members.items():
        found = texts.pop((member.location or "", member.location_name or name), [])
        if found and member.shape.type == "list":
            parameters[name] = [read_scalar(member.shape.item.shape, text, name) for text in found]
        elif len(found) > 1:
            raise AwsError("ValidationError", f"The parameter {name} is given twice.")
        elif found:
            parameters[name] = read_scalar(member.shape, found[0], name)
    if texts:
        raise unknown_parameter(min(texts)[1])
    return parameters


@cache
def _routes(model: ServiceModel) -> dict[tuple[str, int], list[Route]]:
    """By their method and their number of slashes."""
    routes: dict[tuple[str, int], list[Route]] = {}
    # A fixed segment wins over a label in its place.
    for operation in sorted(model.operations.values(), key=lambda o: o.http.request_uri.count("{")):
        method, uri = operation.http.method, operation.http.request_uri
        pattern = re.compile(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", uri))
        routes.setdefault((method, uri.count("/")), []).append((pattern, operation))
    return routes
