"""One API call, filled in as it is answered, for whoever observes it afterwards."""

import random
import re
import time
from dataclasses import dataclass, field
from typing import Any

from marram.cloud.iam.callers import Caller
from marram.web.http import Request
from marram.web.throttling import THROTTLED
from marram.wire.errors import AwsError
from marram.wire.model import OperationModel

UNKNOWN = "unknown"
READING = re.compile(
    r"Describe|Get|List|Locate|Filter|BatchGet|BatchCheck|Encrypt|Decrypt|GenerateData|Access"
)
DENIALS = {
    "AccessDenied",
    "AccessDeniedException",
    "ExpiredToken",
    "ExpiredTokenException",
    "IncompleteSignature",
    "InvalidClientTokenId",
    "MissingAuthenticationToken",
    "RequestExpired",
    "InvalidIdentityToken",
    "InvalidTokenException",
    "SignatureDoesNotMatch",
    "UNAUTHORIZED",
    THROTTLED,
}


def new_uuid() -> str:
    """For what is no secret. `uuid4` would take a thirtieth of a request's time."""
    h = random.randbytes(16).hex()
    return f"{h[:8]}-{h[8:12]}-4{h[13:16]}-a{h[17:20]}-{h[20:]}"


@dataclass(slots=True)
class ApiCall:
    """`service` and `name` label metrics, so they are never the client's own words."""

    request: Request
    service: str = UNKNOWN
    name: str = UNKNOWN
    id: str = field(default_factory=new_uuid)
    began: float = field(default_factory=time.perf_counter)
    region: str = ""
    caller: Caller | None = None
    """None until the request has shown who made it."""
    model: OperationModel | None = None
    parameters: dict[str, Any] | None = None
    result: dict[str, Any] | None = None
    resources: list[str] = field(default_factory=list)
    """The ARNs that IAM was asked about."""
    written: list[str] = field(default_factory=list)
    """The keys of the records that it changed."""
    error: AwsError | None = None
    error_code: str = ""
    """As the client was told it."""

    @property
    def reads_only(self) -> bool:
        return bool(READING.match(self.name))

    @property
    def denied(self) -> bool:
        return self.error is not None and self.error.code in DENIALS

    @property
    def throttled(self) -> bool:
        return self.error is not None and self.error.code == THROTTLED

    def fail(self, error: AwsError, code: str | None = None) -> None:
        self.error, self.error_code, self.result = error, code or error.code, None
