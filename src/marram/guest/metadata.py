"""The metadata service, as a machine sees it."""

import json
import time
from collections.abc import Callable, Mapping
from http.client import HTTPConnection, HTTPException
from typing import TypeVar

from marram.guest.console import complain
from marram.wire.sigv4 import Credentials

ADDRESS = "169.254.169.254"

T = TypeVar("T")


class Refused(Exception):
    def __init__(self, status: int, cause: str) -> None:
        super().__init__(f"{cause} (HTTP {status})")
        self.status = status


def request(method: str, path: str, headers: Mapping[str, str], body: bytes | None = None) -> bytes:
    connection = HTTPConnection(ADDRESS, timeout=5)
    try:
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        answer = response.read()
    finally:
        connection.close()
    if response.status != 200:
        raise Refused(response.status, answer.decode(errors="replace").strip())
    return answer


def persistently(goal: str, attempt: Callable[[], T]) -> T:
    """Try until it works, since the service may be restarting. Each new cause is said once."""
    delay, said = 0.05, ""
    while True:
        try:
            return attempt()
        except (OSError, HTTPException, Refused) as error:
            if str(error) != said:
                said = str(error)
                complain(f"cannot {goal}: {said}")
        time.sleep(delay)
        delay = min(delay * 2, 2.0)


class Metadata:
    """One IMDSv2 session."""

    def __init__(self) -> None:
        token = request("PUT", "/latest/api/token", {"X-aws-ec2-metadata-token-ttl-seconds": "300"})
        self._headers = {"X-aws-ec2-metadata-token": token.decode()}

    def text(self, path: str) -> str:
        return request("GET", f"/latest/meta-data/{path}", self._headers).decode()

    def credentials(self) -> Credentials:
        role = self.optional("meta-data/iam/security-credentials/").decode().strip()
        if not role:
            raise Refused(404, "the instance has no instance profile with a role")
        keys = json.loads(self.text(f"iam/security-credentials/{role}"))
        if keys["Code"] != "Success":
            raise Refused(403, keys["Message"])
        return Credentials(keys["AccessKeyId"], keys["SecretAccessKey"], keys["Token"])

    def optional(self, path: str) -> bytes:
        try:
            return request("GET", f"/latest/{path}", self._headers)
        except Refused as refusal:
            if refusal.status == 404:
                return b""
            raise
