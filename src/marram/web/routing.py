"""Chooses a handler by how a request's path begins."""

from collections.abc import Mapping

from marram.web.http import Handler, Request, Response


def by_prefix(handlers: Mapping[str, Handler], otherwise: Handler) -> Handler:
    async def handle(request: Request) -> Response:
        found = (each for prefix, each in handlers.items() if request.path.startswith(prefix))
        return await next(found, otherwise)(request)

    return handle
