"""Calls the API with a visitor's key. The request is signed and handed to the gateway in this
process, so it passes the same authentication, throttle, IAM checks and audit log as any other.
"""

import asyncio
import io
import json
import os
import threading
from collections.abc import Coroutine, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any, TypeVar
from urllib.parse import urlsplit

from botocore import UNSIGNED, xform_name
from botocore.awsrequest import AWSPreparedRequest, AWSResponse
from botocore.config import Config
from botocore.configprovider import BOTOCORE_DEFAUT_SESSION_VARIABLES
from botocore.exceptions import ClientError, ParamValidationError
from botocore.loaders import Loader
from botocore.session import Session

from marram.api.operation import Shape
from marram.web.admin.actions import ADMIN_PATH
from marram.web.console.refusals import Refusal
from marram.web.http import Handler, Request, Response
from marram.wire.model import signing_name
from marram.wire.sigv4 import Credentials, HttpRequest, signed_headers

USER_AGENT = "marram-console"
HOST = "api.invalid"
"""Nothing is ever sent to it."""
PAGING = {"MaxResults", "maxResults", "PageSize", "MaxItems", "MaxRecords", "limit"}

T = TypeVar("T")

_calling: ContextVar[tuple["Api", str]] = ContextVar("calling")
_making_a_client = threading.Lock()


@dataclass(frozen=True)
class Api:
    """For any thread but the loop's."""

    handler: Handler
    loop: asyncio.AbstractEventLoop
    credentials: Credentials
    region: str
    origin: Request
    """The browser's request, whose address is `aws:SourceIp`, with the console's user agent."""

    def call(self, service: str, operation: str, members: Mapping[str, Any]) -> Shape:
        """Every page of the answer, unless `members` gives a page's size."""
        with _making_a_client:
            client, method = _client(service, self.region), xform_name(operation)
        _calling.set((self, signing_name(service)))
        try:
            if client.can_paginate(method) and PAGING.isdisjoint(members):
                return dict(client.get_paginator(method).paginate(**members).build_full_result())
            return dict(getattr(client, method)(**members))
        except ParamValidationError as error:
            raise Refusal("ValidationError", str(error), operation=operation) from None
        except ClientError as error:
            cause, status = error.response["Error"], error.response["ResponseMetadata"]
            raise Refusal(
                cause["Code"], cause["Message"], status["HTTPStatusCode"], operation
            ) from None

    def admin(self, action: str, arguments: Mapping[str, Any]) -> Any:
        request = HttpRequest("POST", ADMIN_PATH + action, "", {}, json.dumps(arguments).encode())
        answer = self.send("marram", request)
        if answer.status != 200:
            raise Refusal("", answer.body.decode(), answer.status, action)
        return json.loads(answer.body)

    def send(self, service: str, request: HttpRequest) -> Response:
        headers = {**request.headers, "host": HOST, "user-agent": USER_AGENT}
        signed = replace(
            self.origin,
            method=request.method,
            path=request.path,
            query=request.query,
            body=request.body,
            stream=None,
            headers=signed_headers(
                self.credentials, replace(request, headers=headers), self.region, service
            ),
        )
        return self.on_loop(self._handle(signed))

    def on_loop(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self.loop).result()

    async def _handle(self, request: Request) -> Response:
        return await self.handler(request)


class _Body(io.BytesIO):
    def stream(self) -> list[bytes]:
        return [self.getvalue()]


def _send(request: AWSPreparedRequest, **_: Any) -> AWSResponse:
    """Takes the place of botocore's transport."""
    (api, service), url = _calling.get(), urlsplit(request.url)
    headers = {name.lower(): _text(value) for name, value in request.headers.items()}
    body = _text(request.body or "").encode()
    answer = api.send(service, HttpRequest(request.method, url.path, url.query, headers, body))
    return AWSResponse(request.url, answer.status, answer.headers, _Body(answer.body))  # type: ignore[arg-type]


def _text(value: object) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


@lru_cache(maxsize=64)
def _client(service: str, region: str) -> Any:
    """It has no credentials, and so serves every visitor."""
    config = Config(signature_version=UNSIGNED, retries={"total_max_attempts": 1}, proxies={})
    client = _session().create_client(
        service, region, endpoint_url=f"https://{HOST}", config=config
    )
    client.meta.events.register("before-send", _send)  # type: ignore[arg-type]
    return client


@cache
def _session() -> Session:
    """One that reads nothing from the environment or from ~/.aws."""
    settings: dict[str, Any] = {
        name: (None, None, os.devnull if name.endswith("_file") else default, None)
        for name, (_, _, default, _) in BOTOCORE_DEFAUT_SESSION_VARIABLES.items()
    }
    session = Session(settings)
    bundled = Loader([Loader.BUILTIN_DATA_PATH], include_default_search_paths=False)
    session.register_component("data_loader", bundled)
    return session
