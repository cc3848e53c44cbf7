"""The few Kubernetes calls that Marram makes. Each failure is a KubeError that names its cause."""

import asyncio
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any

import httpx
import msgspec

from marram.kube.objects import FIELD_MANAGER, KubeError, Object, items_of, path_of

CONNECT_SECONDS = 5
"""With the TLS handshake, on a busy host. A server that does not yet listen refuses at once."""
ANSWER_SECONDS = 10
KEEP_ALIVE_SECONDS = 30
WATCH_SECONDS = 60
"""A watch ends this soon, because a peer that vanishes leaves its connection silent, not closed."""


class KubeClient:
    def __init__(self, url: str, tls: ssl.SSLContext, auth: httpx.Auth | None = None) -> None:
        self._http = httpx.AsyncClient(
            base_url=url,
            auth=auth,
            verify=tls,
            trust_env=False,
            timeout=httpx.Timeout(ANSWER_SECONDS, connect=CONNECT_SECONDS),
            limits=httpx.Limits(max_keepalive_connections=4, keepalive_expiry=KEEP_ALIVE_SECONDS),
        )

    async def close(self) -> None:
        await self._http.aclose()

    async def check_ready(self) -> None:
        await self._send("GET", "/readyz")

    async def get(self, path: str) -> Object:
        """An object, or the list of a collection."""
        return msgspec.json.decode(await self._send("GET", path), type=Object)

    async def items(self, collection: str) -> list[Object]:
        return items_of(await self.get(collection))

    async def create(self, collection: str, object: Object) -> Object:
        return msgspec.json.decode(await self._send("POST", collection, json=object), type=Object)

    async def delete(
        self, path: str, uid: str, *, at_once: bool = False, propagation: str | None = None
    ) -> None:
        """Delete that very object. It is no error if it is gone, or another has its name."""
        options: Object = {"preconditions": {"uid": uid}}
        options |= {"gracePeriodSeconds": 0} if at_once else {}
        options |= {"propagationPolicy": propagation} if propagation else {}
        try:
            await self._send("DELETE", path, json=options)
        except KubeError as error:
            if error.status not in (404, 409):
                raise

    async def apply(self, objects: Iterable[Object], *, force: bool = True) -> None:
        """Apply them all at once, server-side. `force` takes over fields that others have set."""
        applying = (self.apply_at(path_of(object), object, force=force) for object in objects)
        for result in await asyncio.gather(*applying, return_exceptions=True):
            if result is not None:
                raise result

    async def apply_at(
        self, path: str, object: Object, *, force: bool, dry_run: bool = False
    ) -> None:
        rehearsal = {"dryRun": "All"} if dry_run else {}
        params = {"fieldManager": FIELD_MANAGER, "force": force, **rehearsal}
        await self._send_object(
            "PATCH", path, object, "application/apply-patch+yaml", params=params
        )

    async def patch(self, path: str, changes: Object, *, strategic: bool = False) -> Object:
        """A merge patch, in which None removes a key. A strategic one also merges lists."""
        kind = "strategic-merge-patch" if strategic else "merge-patch"
        return await self._send_object("PATCH", path, changes, f"application/{kind}+json")

    async def remove(self, object: Object) -> None:
        """Delete what a manifest describes. It is no error if it is gone."""
        await self.remove_at(path_of(object))

    async def remove_at(self, path: str) -> None:
        try:
            await self._send("DELETE", path, json={"propagationPolicy": "Background"})
        except KubeError as error:
            if error.status != 404:
                raise

    async def evict(self, namespace: str, name: str) -> None:
        """Delete a pod, unless its disruption budget forbids that."""
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        path = f"/api/v1/namespaces/{namespace}/pods/{name}/eviction"
        await self._send("POST", path, json=eviction)

    async def watch(self, path: str, since: str) -> AsyncGenerator[tuple[str, Object], None]:
        """Each change to a collection after a list's version. When it ends, list again."""
        query: dict[str, str | int] = {
            "watch": "1",
            "resourceVersion": since,
            "timeoutSeconds": WATCH_SECONDS,
        }
        timeout = httpx.Timeout(WATCH_SECONDS + ANSWER_SECONDS, connect=CONNECT_SECONDS)
        url = str(httpx.URL(path).copy_merge_params(query))
        async with self._open("GET", url, timeout=timeout) as response:
            # Only a newline ends an event: `aiter_lines` would also split at one of Unicode's.
            rest = b""
            async for chunk in response.aiter_bytes():
                *lines, rest = (rest + chunk).split(b"\n")
                for event in map(msgspec.json.decode, lines):
                    if event["type"] == "ERROR":
                        return
                    yield event["type"], event["object"]

    async def _send_object(
        self, method: str, path: str, object: Object, form: str, **options: Any
    ) -> Object:
        headers, body = {"content-type": form}, msgspec.json.encode(object)
        answer = await self._send(method, path, headers=headers, content=body, **options)
        return msgspec.json.decode(answer, type=Object)

    async def _send(self, method: str, path: str, **options: Any) -> bytes:
        async with self._open(method, path, **options) as response:
            return await response.aread()

    @asynccontextmanager
    async def _open(self, method: str, path: str, **options: Any) -> AsyncIterator[httpx.Response]:
        if self._http.is_closed:
            raise KubeError(f"{method} {path} was not sent, since the client is closed.")
        try:
            async with self._http.stream(method, path, **options) as response:
                if not response.is_success:
                    cause, status = _cause(await response.aread()), response.status_code
                    raise KubeError(f"{method} {path} gave {status}: {cause}", status)
                yield response
        except (httpx.TransportError, ssl.SSLError) as error:
            cause = str(error) or type(error).__name__
            raise KubeError(f"{method} {path} got no answer: {cause}") from error


def _cause(body: bytes) -> str:
    """A Status object's message and causes, or a health report without the checks that passed."""
    try:
        status = msgspec.json.decode(body, type=Object)
        message, details = str(status["message"]), status.get("details") or {}
        causes = (each.get("message", "") for each in details.get("causes") or ())
        return " ".join([message, *(each for each in causes if each not in message)])
    except (msgspec.DecodeError, KeyError):
        lines = body.decode(errors="replace").splitlines()
        return "; ".join(line for line in lines if not line.startswith("[+]"))
