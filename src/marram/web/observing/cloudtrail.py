"""A call as a CloudTrail record."""

from contextlib import suppress
from typing import Any

import msgspec

from marram.cloud.iam.callers import ANONYMOUS, Caller
from marram.cloud.record import iso_time, now
from marram.web.observing.calls import ApiCall, new_uuid
from marram.web.observing.redaction import HIDDEN, Redactor
from marram.wire.errors import AwsError
from marram.wire.sigv4 import read_signature

MAX_ELEMENT_BYTES = 16 * 1024
MAX_RESOURCES = 20
MAX_TEXT = 1024
SOURCES = {"marram": "marram.internal"}

Entry = dict[str, Any]


def entry_of(call: ApiCall) -> Entry:
    redactor, model = Redactor(), call.model
    parameters = redactor.members(model.input.shape if model else None, call.parameters)
    result = Redactor().members(model.output.shape if model else None, call.result)
    identity = _identity(call)
    entry: Entry = {
        "eventVersion": "1.10",
        "userIdentity": identity,
        "eventTime": iso_time(now()),
        "eventSource": SOURCES.get(call.service) or f"{call.service}.amazonaws.com",
        "eventName": call.name,
        "awsRegion": call.region or None,
        "sourceIPAddress": call.request.client,
        "userAgent": call.request.headers.get("user-agent", "")[:MAX_TEXT],
    }
    if call.error:
        # A complaint about a value may quote it.
        quotes_secret = redactor.hid_something and not call.denied
        quotes_secret |= identity.get("accessKeyId") == HIDDEN
        message = HIDDEN if quotes_secret else call.error.message[:MAX_TEXT]
        entry |= {"errorCode": call.error_code, "errorMessage": _encodable(message)}
    resources = [arn[:MAX_TEXT] for arn in dict.fromkeys(call.resources) if arn != "*"]
    return entry | {
        "requestParameters": _bounded(parameters),
        "responseElements": _bounded(result),
        "requestID": call.id,
        "eventID": new_uuid(),
        "readOnly": call.reads_only,
        "resources": [{"ARN": arn} for arn in resources[:MAX_RESOURCES]],
        "eventType": "AwsApiCall",
        "managementEvent": True,
        "recipientAccountId": account_of(call),
        "eventCategory": "Management",
    }


def notice_of(name: str, details: dict[str, Any], like: Entry | None = None) -> Entry:
    """The log's own word on what it does not hold, in the name of whoever made `like`."""
    like = like or {}
    return {
        "eventVersion": "1.10",
        "userIdentity": like.get("userIdentity", {"type": "AWSService"}),
        "eventTime": iso_time(now()),
        "eventSource": SOURCES["marram"],
        "eventName": name,
        "sourceIPAddress": like.get("sourceIPAddress"),
        "eventID": new_uuid(),
        "eventType": "AwsServiceEvent",
        "recipientAccountId": like.get("recipientAccountId"),
        "serviceEventDetails": details,
    }


def account_of(call: ApiCall) -> str | None:
    """The caller's, or for a web identity that was let in, its role's."""
    if call.caller is ANONYMOUS and call.result:
        return str(call.result["AssumedRoleUser"]["Arn"].split(":")[4])
    return (call.caller and call.caller.account) or None


def _identity(call: ApiCall) -> dict[str, Any]:
    if call.caller is None:
        with suppress(AwsError):
            return {"type": "Unknown", "accessKeyId": _claimed_key(call)}
        return {"type": "Unknown"}
    if call.caller is ANONYMOUS:
        result = call.result or {}
        return {
            "type": "WebIdentityUser",
            "userName": result.get("SubjectFromWebIdentityToken"),
            "identityProvider": result.get("Provider"),
        }
    return _principal(call.caller)


def _claimed_key(call: ApiCall) -> str:
    """One that is no key's id may be its secret, put in the wrong place."""
    id = read_signature(call.request).access_key_id
    return id if id.startswith(("AKIA", "ASIA")) and len(id) <= 24 else HIDDEN


def _principal(caller: Caller) -> dict[str, Any]:
    name = caller.principal_arn.rpartition("/")[2]
    identity = {
        "principalId": caller.user_id,
        "arn": caller.arn,
        "accountId": caller.account,
        "accessKeyId": caller.access_key_id,
    }
    if caller.session_issued is None:
        return {"type": "IAMUser", **identity, "userName": name}
    issuer = {
        "type": "Role",
        "principalId": caller.principal_id,
        "arn": caller.principal_arn,
        "accountId": caller.account,
        "userName": name,
    }
    attributes = {"creationDate": iso_time(caller.session_issued), "mfaAuthenticated": "false"}
    context = {"sessionIssuer": issuer, "attributes": attributes}
    return {"type": "AssumedRole", **identity, "sessionContext": context}


def _bounded(element: Any) -> Any:
    """If it is too large, its short members stay, since those name what the call was about."""
    if not element or len(text := msgspec.json.encode(element)) <= MAX_ELEMENT_BYTES:
        return element or None
    share = MAX_ELEMENT_BYTES // len(element)
    short = {k: v for k, v in element.items() if len(msgspec.json.encode((k, v))) <= share}
    return short | {"omitted": True, "originalSize": len(text)}


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()
