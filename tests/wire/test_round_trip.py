"""botocore is the oracle: what it sends we read, and what we write it reads."""

from random import Random
from urllib.parse import urlsplit

import pytest
from botocore.awsrequest import create_request_object, prepare_request_dict
from botocore.parsers import create_parser
from botocore.serialize import create_serializer

from marram.api.dispatch import load_operations
from marram.api.operation import OPERATIONS
from marram.wire.codec import read_request, write_result
from marram.wire.model import service_model
from marram.wire.sigv4 import HttpRequest
from tests.support.cloud import botocore_session
from tests.support.shapes import Values

load_operations()

# These reach what no implemented operation does: the json protocol, and maps in a form.
OTHERS = [
    *(("kms", name) for name in ("CreateKey", "Encrypt", "ListAliases", "ImportKeyMaterial")),
    *(("logs", name) for name in ("CreateLogGroup", "PutLogEvents", "PutMetricFilter")),
    ("elbv2", "CreateRule"),
    ("iam", "GetAccountSummary"),
]
EXAMPLES = 8


def _sent(oracle, parameters):
    serializer = create_serializer(oracle.metadata["protocol"], include_validation=False)
    request = serializer.serialize_to_request(parameters, oracle)
    prepare_request_dict(request, "https://marram.internal")
    prepared = create_request_object(request).prepare()
    url, body = urlsplit(prepared.url), prepared.body or b""
    headers = {name.lower(): value for name, value in prepared.headers.items()}
    body = body.encode() if isinstance(body, str) else body
    return HttpRequest(prepared.method, url.path, url.query, headers, body)


def _received(oracle, reply):
    response = {"status_code": reply.status, "headers": reply.headers, "body": reply.body}
    result = create_parser(oracle.metadata["protocol"]).parse(response, oracle.output_shape)
    assert result.pop("ResponseMetadata")["RequestId"] == "the-id"
    return result


def _without_empty_structures(value):
    """A form has no way to write one."""
    if isinstance(value, list):
        return [item for item in map(_without_empty_structures, value) if item not in ({}, [])]
    if isinstance(value, dict):
        members = {name: _without_empty_structures(item) for name, item in value.items()}
        return {name: item for name, item in members.items() if item not in ({}, [])}
    return value


def _oracle(service, name):
    return botocore_session().get_service_model(service).operation_model(name)


@pytest.mark.parametrize(("service", "name"), [*sorted(OPERATIONS), *OTHERS])
def test_an_operation_survives_both_ways(service, name):
    model, oracle, values = service_model(service), _oracle(service, name), Values(Random(name))
    for _ in range(EXAMPLES):
        parameters = values.of(oracle.input_shape) if oracle.input_shape else {}
        if model.metadata.protocol in ("query", "ec2"):
            parameters = _without_empty_structures(parameters)
        operation, read = read_request(model, _sent(oracle, parameters))
        assert (operation.name, read) == (name, parameters)

        result = values.of(oracle.output_shape) if oracle.output_shape else {}
        assert _received(oracle, write_result(model, operation, result, "the-id")) == result


def test_xml_leaves_out_none_and_replaces_only_what_it_cannot_hold():
    model = service_model("ec2")
    result = {"Tags": [{"Key": "a\x00\x1b\uffff\r\n<", "Value": None}], "NextToken": None}
    reply = write_result(model, model.operations["DescribeTags"], result, "the-id")
    received = _received(_oracle("ec2", "DescribeTags"), reply)
    assert received == {"Tags": [{"Key": "a\ufffd\ufffd\ufffd\r\n<"}]}
