"""Gets a pod's credentials from eks-auth, as the node's role, and keeps them for a while."""

import json
import ssl
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from http.client import HTTPException, HTTPSConnection

from marram.guest.metadata import Metadata, Refused
from marram.wire.sigv4 import HttpRequest, signed_headers

FRESH_SECONDS = 60
"""How long a changed or deleted association may go unnoticed."""
MOST_KEPT = 1024


class Unavailable(Exception):
    """There is no verdict on the token, as the service is not answering."""


@dataclass(frozen=True)
class Grant:
    document: dict[str, str]
    """As the SDKs' container credential providers read it."""
    expires: float


class EksAuth:
    def __init__(self, cluster: str, region: str, ca_certificate: str) -> None:
        self._path = f"/clusters/{cluster}/assume-role-for-pod-identity"
        self._region = region
        self._host = f"eks-auth.{region}.api.aws"
        self._tls = ssl.create_default_context(cadata=ca_certificate)

    def exchange(self, token: str) -> Grant:
        try:
            status, body = self._post(json.dumps({"token": token}).encode())
            answer = json.loads(body)
        except (OSError, HTTPException, Refused, ValueError) as error:
            raise Unavailable(f"The node cannot call {self._host}: {error}") from error
        if status >= 500:
            raise Unavailable(answer["message"])
        if status != 200:
            raise Refused(status, answer["message"])
        keys = answer["credentials"]
        document = {
            "AccessKeyId": keys["accessKeyId"],
            "SecretAccessKey": keys["secretAccessKey"],
            "Token": keys["sessionToken"],
            "AccountId": answer["assumedRoleUser"]["arn"].split(":")[4],
            "Expiration": f"{datetime.fromtimestamp(keys['expiration'], UTC):%Y-%m-%dT%H:%M:%SZ}",
        }
        return Grant(document, keys["expiration"])

    def _post(self, body: bytes) -> tuple[int, bytes]:
        plain = {"content-type": "application/json", "host": self._host}
        request = HttpRequest("POST", self._path, "", plain, body)
        headers = signed_headers(Metadata().credentials(), request, self._region, "eks-auth")
        connection = HTTPSConnection(self._host, timeout=5, context=self._tls)
        try:
            connection.request("POST", self._path, body, headers)
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()


class Grants:
    """While the service is down, a token that has had credentials gets them until they expire."""

    def __init__(
        self, exchange: Callable[[str], Grant], clock: Callable[[], float] = time.time
    ) -> None:
        self._exchange = exchange
        self._clock = clock
        self._kept: dict[str, tuple[float, Grant]] = {}
        self._lock = threading.Lock()

    def for_token(self, token: str) -> Grant:
        asked, grant = self._kept.get(token, (0.0, None))
        if grant and self._clock() < asked + FRESH_SECONDS:
            return grant
        try:
            grant = self._exchange(token)
        except Unavailable:
            if grant is None or grant.expires <= self._clock():
                raise
        except Refused:
            with self._lock:
                self._kept.pop(token, None)
            raise
        else:
            self._keep(token, grant)
        return grant

    def _keep(self, token: str, grant: Grant) -> None:
        with self._lock:
            self._kept.pop(token, None)
            self._kept[token] = self._clock(), grant
            if len(self._kept) > MOST_KEPT:
                del self._kept[next(iter(self._kept))]
