"""The AWS clients that the steps call. A refusal is botocore's ClientError."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Protocol

from botocore.exceptions import ClientError

if TYPE_CHECKING:
    from types_boto3_ec2 import EC2Client
    from types_boto3_eks import EKSClient
    from types_boto3_iam import IAMClient

Call = Callable[[str, str, dict[str, Any]], Mapping[str, Any]]
"""Takes a service, an operation such as CreateVpc, and its members."""


class Aws(Protocol):
    @property
    def region(self) -> str: ...
    @property
    def ec2(self) -> EC2Client: ...
    @property
    def eks(self) -> EKSClient: ...
    @property
    def iam(self) -> IAMClient: ...
    @property
    def logs(self) -> Any: ...
    def client(self, service: str) -> Any: ...


class Calls:
    """Clients for a caller that has a function in place of botocore."""

    def __init__(self, region: str, call: Call) -> None:
        self.region, self._call = region, call
        self.ec2: Any = _Client("ec2", call)
        self.eks: Any = _Client("eks", call)
        self.iam: Any = _Client("iam", call)
        self.logs: Any = _Client("logs", call)

    def client(self, service: str) -> Any:
        return _Client(service, self._call)


class _Client:
    def __init__(self, service: str, call: Call) -> None:
        self._service, self._call = service, call

    def __getattr__(self, method: str) -> Callable[..., Mapping[str, Any]]:
        operation = method.title().replace("_", "").replace("OpenId", "OpenID")
        return lambda **members: self._call(self._service, operation, members)


def listed(call: Callable[..., Any], key: str, **members: object) -> Iterator[Any]:
    """What every page has under `key`. IAM turns pages by a marker, and others by a token."""
    while True:
        page = call(**members)
        yield from page.get(key, ())
        turn = {name: page[name] for name in ("nextToken", "NextToken", "Marker") if page.get(name)}
        if not turn:
            return
        members |= turn


@contextmanager
def tolerating(code: str) -> Iterator[None]:
    """Leaves the block quietly if a call in it fails with this AWS error code."""
    try:
        yield
    except ClientError as error:
        if error.response["Error"]["Code"] != code:
            raise
