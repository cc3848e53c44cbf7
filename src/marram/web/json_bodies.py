"""JSON in requests and in answers, outside AWS's protocols."""

from collections.abc import Mapping

import msgspec

from marram.web.http import Response

MALFORMED = (msgspec.DecodeError, UnicodeError, RecursionError)
"""All that decoding a client's body can raise."""


def json_response(
    value: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(status, msgspec.json.encode(value), "application/json", headers or {})
