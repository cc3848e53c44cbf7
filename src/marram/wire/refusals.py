"""Errors in each protocol's own form, and with its own code.

Code that serves every protocol raises the codes on the left of these tables.
"""

import msgspec

from marram.wire.codec import XML, Reply
from marram.wire.errors import AwsError
from marram.wire.markup import document, element, escaped
from marram.wire.model import ServiceModel
from marram.wire.sigv4 import HttpRequest

MAX_MESSAGE_CHARACTERS = 4096
REST_XML_SERVICES = {"s3", "route53", "cloudfront"}
BAD_PARAMETER = (
    "ValidationError",
    "MissingParameter",
    "UnknownParameter",
    "UnsupportedParameter",
    "InvalidPaginationToken",
    "IdempotentParameterMismatch",
)


def _json_codes(bad_parameter: str, denied_status: int) -> dict[str, tuple[str, int]]:
    return dict.fromkeys(BAD_PARAMETER, (bad_parameter, 400)) | {
        "AccessDenied": ("AccessDeniedException", denied_status),
        "InvalidClientTokenId": ("UnrecognizedClientException", denied_status),
        "SignatureDoesNotMatch": ("InvalidSignatureException", denied_status),
        "RequestExpired": ("InvalidSignatureException", denied_status),
        "ExpiredToken": ("ExpiredTokenException", denied_status),
        "MissingAuthenticationToken": ("MissingAuthenticationTokenException", denied_status),
        "IncompleteSignature": ("IncompleteSignatureException", denied_status),
        "MalformedQueryString": ("SerializationException", 400),
        "InvalidAction": ("UnknownOperationException", 400),
        "UnsupportedOperation": ("UnsupportedOperationException", 400),
        "RequestEntityTooLarge": ("RequestEntityTooLargeException", 413),
        "ServiceUnavailable": ("ServiceUnavailableException", 503),
        "RequestLimitExceeded": ("ThrottlingException", 400),
    }


CODES: dict[str, dict[str, tuple[str, int]]] = {
    "query": dict.fromkeys(BAD_PARAMETER, ("ValidationError", 400))
    | {
        "RequestExpired": ("SignatureDoesNotMatch", 403),
        "RequestLimitExceeded": ("Throttling", 400),
    },
    "ec2": {
        "ValidationError": ("InvalidParameterValue", 400),
        "UnsupportedParameter": ("UnsupportedOperation", 400),
        "AccessDenied": ("UnauthorizedOperation", 403),
        "InvalidClientTokenId": ("AuthFailure", 401),
        "SignatureDoesNotMatch": ("AuthFailure", 401),
        "RequestExpired": ("AuthFailure", 401),
        "ExpiredToken": ("RequestExpired", 400),
        "InternalFailure": ("InternalError", 500),
        "ServiceUnavailable": ("Unavailable", 503),
        "RequestLimitExceeded": ("RequestLimitExceeded", 503),
    },
    "json": _json_codes("ValidationException", 400),
    "rest-json": _json_codes("InvalidParameterException", 403)
    | {
        "InvalidAction": ("UnknownOperationException", 404),
        "RequestLimitExceeded": ("ThrottlingException", 429),
    },
    "rest-xml": {
        "UnsupportedOperation": ("NotImplemented", 400),
        "InvalidClientTokenId": ("InvalidAccessKeyId", 403),
        "RequestExpired": ("AccessDenied", 403),
        "RequestEntityTooLarge": ("EntityTooLarge", 400),
        "RequestLimitExceeded": ("SlowDown", 503),
    },
}


def apparent_protocol(request: HttpRequest, service: str | None) -> str:
    """The protocol of a request for which Marram has no model."""
    if service in REST_XML_SERVICES:
        return "rest-xml"
    if "x-amz-target" in request.headers:
        return "json"
    if "smithy-protocol" in request.headers:
        return "cbor"
    is_form = request.headers.get("content-type", "").startswith("application/x-www-form")
    return "query" if is_form or "Action=" in request.query else "rest-json"


def code_in(protocol: str, error: AwsError) -> str:
    return CODES.get(protocol, {}).get(error.code, (error.code, 0))[0]


def write_error(
    protocol: str, error: AwsError, request_id: str, model: ServiceModel | None = None
) -> Reply:
    status = error.status or (model.error_statuses if model else {}).get(error.code, 400)
    code, status = CODES.get(protocol, {}).get(error.code, (error.code, status))
    message = error.message[:MAX_MESSAGE_CHARACTERS].encode(errors="replace").decode()
    headers = {"x-amzn-requestid": request_id}
    match protocol:
        case "json" | "rest-json":
            body = msgspec.json.encode({"__type": code, "message": message})
            subtype = "x-amz-json-1.1" if protocol == "json" else "json"
            headers["x-amzn-errortype"] = code
            return Reply(status, body, f"application/{subtype}", headers)
        case "cbor":
            body = _cbor_pairs("__type", code, "message", message)
            headers["smithy-protocol"] = "rpc-v2-cbor"
            return Reply(status, body, "application/cbor", headers)
    detail = element("Code", code) + element("Message", escaped(message))
    match protocol:
        case "ec2":
            errors = element("Errors", element("Error", detail))
            body = document("Response", errors + element("RequestID", request_id))
        case "query":
            blame = element("Type", "Receiver" if status >= 500 else "Sender")
            content = element("Error", blame + detail) + element("RequestId", request_id)
            body = document("ErrorResponse", content, model.metadata.xml_namespace if model else "")
        case _:
            body = document("Error", detail + element("RequestId", request_id))
    return Reply(status, body, XML, headers)


def _cbor_pairs(*texts: str) -> bytes:
    """A CBOR map of strings. It only ever says that a service is missing."""
    strings = (b"\x79" + len(data).to_bytes(2) + data for data in map(str.encode, texts))
    return bytes([0xA0 + len(texts) // 2]) + b"".join(strings)
