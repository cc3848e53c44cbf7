"""Calls to etcd's v3 JSON gateway, on whichever member answers.

A call that goes unanswered is also put to the next member, and the first answer counts. So every
request made through here must be safe to arrive twice.
"""

import asyncio
import ssl
import time
from base64 import b64encode
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from typing import Any

import msgspec

from marram.store.connections import Connections
from marram.store.interface import Compacted, StoreError, TooLarge, Unavailable

Json = Mapping[str, Any]

PATIENCE_SECONDS = 5.0
"""Enough for two elections."""
OUTAGE_PATIENCE_SECONDS = 1.0
"""What a call waits once another has waited in vain."""
NEXT_MEMBER_SECONDS = 0.7
SLOWEST_BYTES_A_SECOND = 50_000
MOST_EXTRA_SECONDS = 20
PAUSE_SECONDS = 0.1

# A member that knows that it has no leader then says so at once, and ends its watches.
_HEADERS = {"grpc-metadata-hasleader": "true"}
# gRPC's codes for cancelled, unknown, out of time, internal (as at a shutdown) and unavailable.
_PASSING_CODES = (1, 2, 4, 13, 14)
_PASSING = ("no leader", "too many requests", "not supported for learner")
_ABOUT_MEMBERS = ("unhealthy cluster", "not enough started members", "learner member")
_TOO_LARGE = ("too many operations", "request is too large", "larger than max")


class Refused(StoreError):
    """etcd understood the request, and another member would say the same."""


class Unanswered(Exception):
    """Of one member, and for now."""


class EtcdClient:
    def __init__(
        self, endpoints: Sequence[str], tls: ssl.SSLContext, name: str = "The store"
    ) -> None:
        self.endpoints = tuple(endpoints)
        self.tls = tls
        self.outage: str | None = None
        """Why the last call got no answer, until one does."""
        self._name = name
        self._answered = ""
        self._connections = Connections(tls, _HEADERS)

    @property
    def preferred(self) -> str:
        """The member that answered last."""
        return self._answered if self._answered in self.endpoints else self.endpoints[0]

    async def call(self, path: str, request: Json) -> Json:
        body, endpoints = msgspec.json.encode(request), self.endpoints
        first = endpoints.index(self.preferred)
        # Copies of a large request would only slow a member that is still at work on it.
        extra = min(len(body) / SLOWEST_BYTES_A_SECOND, MOST_EXTRA_SECONDS)
        turn = NEXT_MEMBER_SECONDS + extra
        patience = (OUTAGE_PATIENCE_SECONDS if self.outage else PATIENCE_SECONDS) + extra
        waiting: dict[asyncio.Task[Json], str] = {}
        causes: dict[str, str] = {}
        asked = 0
        try:
            while patience > 0 or asked < len(endpoints):
                endpoint = endpoints[(first + asked) % len(endpoints)]
                asked += 1
                waiting[asyncio.create_task(self._post(endpoint, path, body))] = endpoint
                causes.setdefault(endpoint, "no answer")
                began = time.monotonic()
                is_hurried = self.outage and asked < len(endpoints)
                done, _ = await asyncio.wait(
                    waiting,
                    timeout=PAUSE_SECONDS if is_hurried else turn,
                    return_when=asyncio.FIRST_COMPLETED,
                )
                for attempt in done:
                    endpoint = waiting.pop(attempt)
                    try:
                        answer = attempt.result()
                    except Unanswered as cause:
                        causes[endpoint] = str(cause)
                    else:
                        self._answered, self.outage = endpoint, None
                        return answer
                if done and asked >= len(endpoints):
                    await asyncio.sleep(PAUSE_SECONDS)
                # Time in which this process did not run says nothing about etcd.
                patience -= min(time.monotonic() - began, turn)
        finally:
            for attempt in waiting:
                _abandon(attempt)
        details = "; ".join(f"{endpoint}: {cause}" for endpoint, cause in sorted(causes.items()))
        self.outage = f"{self._name} has no quorum that this host can reach ({details})."
        raise Unavailable(self.outage)

    async def trouble_of(self, endpoint: str) -> str | None:
        """Why that one member is of no use now. A learner counts as well."""
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                status = await self._post(endpoint, "maintenance/status", b"{}")
        except (Unanswered, StoreError, TimeoutError) as cause:
            return str(cause) or "no answer"
        return ", ".join(status.get("errors", ())) or None

    async def stream(self, endpoint: str, path: str, request: Json) -> AsyncGenerator[Json, None]:
        """One member's answers. It ends with `Unanswered`, also after a long silence."""
        pieces = self._connections.post(endpoint, f"/v3/{path}", msgspec.json.encode(request))
        line = bytearray()
        try:
            async with aclosing(pieces):
                async for status, piece in pieces:
                    *ends, rest = piece.split(b"\n")
                    for end in ends:
                        yield _result(status, bytes(line) + end)
                        line.clear()
                    line += rest
        except OSError as error:
            raise Unanswered(_cause(error)) from error
        if line:
            yield _result(status, bytes(line))
        raise Unanswered("it ended the stream")

    async def close(self) -> None:
        self._connections.close()

    async def _post(self, endpoint: str, path: str, body: bytes) -> Json:
        try:
            pieces = [each async for each in self._connections.post(endpoint, f"/v3/{path}", body)]
        except OSError as error:
            raise Unanswered(_cause(error)) from error
        return _result(pieces[-1][0], b"".join(piece for _, piece in pieces))


def encoded(key: str) -> str:
    return b64encode(key.encode()).decode()


def prefix_range(prefix: str) -> dict[str, str]:
    # No UTF-8 has this byte.
    return {"key": encoded(prefix), "range_end": b64encode(prefix.encode() + b"\xff").decode()}


def _abandon(attempt: asyncio.Task[Json]) -> None:
    attempt.cancel()
    attempt.add_done_callback(lambda _: attempt.cancelled() or attempt.exception())


def _cause(error: OSError) -> str:
    if isinstance(error, ConnectionRefusedError):
        return "connection refused"
    return str(error) or "no answer"


def _result(status: int, body: bytes) -> Json:
    try:
        answer = msgspec.json.decode(body, type=dict[str, Any])
    except msgspec.DecodeError:
        raise Unanswered(f"HTTP {status}, {body[:200].decode(errors='replace').strip()}") from None
    if error := answer.get("error"):
        # A stream wraps its errors and its results. Builds of etcd differ in the code's name.
        if isinstance(error, dict):
            raise _failure(error.get("grpc_code") or error.get("code"), str(error.get("message")))
        raise _failure(answer.get("code"), str(error))
    if status != 200:
        raise _failure(answer.get("code"), answer.get("message", f"HTTP {status}"))
    result: Json = answer.get("result", answer)
    return result


def _failure(code: int | None, message: str) -> Exception:
    message = message.removeprefix("etcdserver: ")
    if any(words in message for words in _ABOUT_MEMBERS):
        return Refused(f"etcd says: {message}.")
    if code in _PASSING_CODES or any(words in message for words in _PASSING):
        return Unanswered(message)
    if any(words in message for words in _TOO_LARGE):
        return TooLarge(f"etcd says: {message}.")
    if "has been compacted" in message:
        return Compacted(f"etcd says: {message}.")
    if "space exceeded" in message:
        # Not `StoreFull`: etcd applies the write that takes it past its quota.
        return Unavailable("etcd is past its quota. docs/store.md says how to make room.")
    return Refused(f"etcd says: {message}.")
