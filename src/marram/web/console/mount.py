"""The console as a handler. Nothing else of it is imported until a browser first asks."""

from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from marram.web.admin.actions import AdminContext
from marram.web.http import Handler, Request, Response

if TYPE_CHECKING:
    from starlette.types import ASGIApp

MAX_FORM_BYTES = 16 * 1024
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
HEADERS = {
    "content-security-policy": POLICY,
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


class Console:
    def __init__(self, context: AdminContext, api: Handler) -> None:
        """`api` answers AWS's operations and Marram's own actions."""
        self._context = context
        self._api = api

    @cached_property
    def _app(self) -> "ASGIApp":
        from marram.web.console.app import application

        return application(self._context, self._api)

    async def __call__(self, request: Request) -> Response:
        if len(request.body) > MAX_FORM_BYTES:
            cause = f"A form may have at most {MAX_FORM_BYTES} bytes."
            return Response(413, cause.encode(), headers=HEADERS)
        sent: list[Any] = []

        async def receive() -> Any:
            return {"type": "http.request", "body": request.body}

        async def send(message: Any) -> None:
            sent.append(message)

        await self._app(_scope(request), receive, send)
        start, *pieces = sent
        headers = {name.decode(): value.decode() for name, value in start["headers"]}
        headers.pop("content-length", None)
        # A file has an ETag, by which a browser asks whether its copy is still good.
        headers["cache-control"] = "no-cache" if "etag" in headers else "no-store"
        content_type = headers.pop("content-type", "text/plain")
        body = b"".join(piece["body"] for piece in pieces)
        return Response(start["status"], body, content_type, headers | HEADERS)


def _scope(request: Request) -> dict[str, Any]:
    return {
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": "2.4"},
        "scheme": "https",
        "method": request.method,
        "path": unquote(request.path),
        "query_string": request.query.encode(),
        "headers": [(name.encode(), value.encode()) for name, value in request.headers.items()],
        "state": {"original": request},
    }
