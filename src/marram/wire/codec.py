"""The server's side of the four protocols: query, ec2, json and rest-json.

Parameters and results are dicts as boto3 takes and returns them.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from marram.wire.documents import read_json, write_json
from marram.wire.errors import AwsError, shown
from marram.wire.forms import read_form
from marram.wire.markup import document, element, write_xml
from marram.wire.model import OperationModel, ServiceModel
from marram.wire.routes import read_url, route
from marram.wire.sigv4 import HttpRequest, form_pairs

XML = "text/xml; charset=utf-8"


@dataclass(slots=True)
class Reply:
    status: int
    body: bytes
    content_type: str
    headers: Mapping[str, str]


def read_request(
    model: ServiceModel, request: HttpRequest
) -> tuple[OperationModel, dict[str, Any]]:
    """The operation and its parameters, which have their types but may break constraints."""
    query = [pair for pair in form_pairs(request.query) if not pair[0].startswith("X-Amz-")]
    match model.metadata.protocol:
        case "rest-json":
            operation, labels = route(model, request.method, request.path)
        case "json":
            target = request.headers.get("x-amz-target", "")
            operation = _named(model, target.removeprefix(f"{model.metadata.target_prefix}."))
            labels = {}
        case _:
            return _read_action(model, query + form_pairs(request.body))
    in_url = read_url(operation, labels, query)
    return operation, in_url | read_json(operation.input.shape, request.body)


def write_result(
    model: ServiceModel, operation: OperationModel, result: dict[str, Any], request_id: str
) -> Reply:
    metadata, output = model.metadata, operation.output
    headers = {"x-amzn-requestid": request_id}
    if metadata.protocol in ("json", "rest-json"):
        subtype = f"x-amz-json-{metadata.json_version}" if metadata.protocol == "json" else "json"
        body = write_json(output.shape, result)
        return Reply(operation.http.response_code, body, f"application/{subtype}", headers)
    content = write_xml(output.shape, result)
    if metadata.protocol == "ec2":
        # Where the model has no output, EC2 still answers with this.
        content = content if output.shape_name else element("return", "true")
        content = element("requestId", request_id) + content
    else:
        content = element(output.result_wrapper, content) if output.result_wrapper else ""
        content += element("ResponseMetadata", element("RequestId", request_id))
    body = document(f"{operation.name}Response", content, metadata.xml_namespace)
    return Reply(200, body, XML, headers)


def _read_action(
    model: ServiceModel, pairs: list[tuple[str, str]]
) -> tuple[OperationModel, dict[str, Any]]:
    actions = [text for name, text in pairs if name == "Action"]
    if len(actions) != 1:
        raise AwsError("MissingAction", "The request must have exactly one Action.")
    version = model.metadata.api_version
    if others := {text for name, text in pairs if name == "Version"} - {version}:
        message = f"Marram has version {version} of {model.name}, not {shown(min(others))}."
        raise AwsError("NoSuchVersion", message)
    operation = _named(model, actions[0])
    members = (pair for pair in pairs if pair[0] not in ("Action", "Version"))
    ec2 = model.metadata.protocol == "ec2"
    return operation, read_form(operation.input.shape, members, ec2=ec2)


def _named(model: ServiceModel, name: str) -> OperationModel:
    if name not in model.operations:
        raise AwsError("InvalidAction", f"{model.name} has no operation {shown(name)}.")
    return model.operations[name]
